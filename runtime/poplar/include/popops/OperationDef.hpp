#pragma once

#include "Reduce.hpp"
