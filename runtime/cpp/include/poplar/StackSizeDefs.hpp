// These tell the chip's linker how much stack a function needs. Here every vertex has enough.
#pragma once

#define DEF_STACK_USAGE(size, function)
#define DEF_FUNC_CALL_PTRS(caller, ...)
