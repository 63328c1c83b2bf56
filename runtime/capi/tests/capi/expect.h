// What the C tests share.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilerun.h>

static inline void expect(int holds, int line) {
    if (!holds) {
        fprintf(stderr, "line %d; the last error is: %s\n", line, tilerun_last_error());
        exit(EXIT_FAILURE);
    }
}

#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == TILERUN_STATUS_OK)
#define INVALID(call, cause) EXPECT((call) == TILERUN_STATUS_INVALID_ARGUMENT && strstr(tilerun_last_error(), cause))
#define FAILS(call, cause) EXPECT((call) == TILERUN_STATUS_FAILED && strstr(tilerun_last_error(), cause))

#define KIND(kind) EXPECT(tilerun_last_error_kind() == TILERUN_ERROR_KIND_##kind)

// The two members or arguments that give a shape.
#define SHAPE(...) (const size_t[]){__VA_ARGS__}, sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t)

static inline TilerunArray *array(TilerunTensor tensor) {
    TilerunArray *made;
    OK(tilerun_array_new(&tensor, &made));
    return made;
}

// Fills an output's buffer, so that an element that is never written, or is added to, equals nothing.
static inline void poison(float *elements, size_t count) {
    for (size_t at = 0; at < count; at++) {
        elements[at] = NAN;
    }
}

static inline int equal(const float *elements, const float *expected, size_t count) {
    while (count > 0 && elements[count - 1] == expected[count - 1]) {
        count--;
    }
    return count == 0;
}
