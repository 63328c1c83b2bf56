// Programs include this without using it. None of its functions is supported.
#pragma once

#include "../MatMul.hpp"
