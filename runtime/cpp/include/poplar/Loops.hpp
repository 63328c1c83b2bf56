#pragma once

#include "Vertex.hpp"
