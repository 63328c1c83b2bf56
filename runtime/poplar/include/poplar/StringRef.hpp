#pragma once

#include "ArrayRef.hpp"
