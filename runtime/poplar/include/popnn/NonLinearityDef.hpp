#pragma once

#include "NonLinearity.hpp"
