// A vertex prints to the standard output of the process that runs it.
#pragma once

#include <stdio.h>
