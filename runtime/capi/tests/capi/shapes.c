// Declares an input and a constant, lists a program's inputs and outputs, and gives it buffers of the wrong shape.

#include "expect.h"

static const char CONFIG[] =
    "steps = [{ op = 'popsparse.static_matmul', inputs = ['w', 'x'], outputs = ['y'] }]\n"
    "outputs = { y = 'y.npy', s = 's.npz' }\n";

static TilerunPlugins *plugins;
static TilerunArray *w;

static TilerunConfig *configure(const char *text) {
    TilerunConfig *config;
    OK(tilerun_config_parse(text, &config));
    OK(tilerun_config_set_constant(config, "w", w));
    OK(tilerun_config_set_tensor(config, "s", w));
    // The last word on a name counts.
    OK(tilerun_config_set_constant(config, "x", w));
    OK(tilerun_config_declare_input(config, "x", TILERUN_DTYPE_FLOAT, SHAPE(2, 3)));
    return config;
}

static const TilerunPort *find(const TilerunPort *ports, size_t count, const char *name) {
    while (count > 0 && strcmp(ports[count - 1].name, name)) {
        count--;
    }
    EXPECT(count > 0);
    return &ports[count - 1];
}

static void ports(const TilerunProgram *program) {
    const TilerunPort *list, *port;
    size_t count;
    OK(tilerun_program_inputs(program, &list, &count));
    port = find(list, count, "x");
    EXPECT(count == 2 && port->dtype == TILERUN_DTYPE_FLOAT && port->block == 0 && port->value_count == 6);
    EXPECT(port->rank == 2 && port->shape[0] == 2 && port->shape[1] == 3 && port->dimension_names[1] == NULL);
    OK(tilerun_program_outputs(program, &list, &count));
    port = find(list, count, "y");
    EXPECT(count == 2 && port->rank == 2 && port->shape[0] == 4 && port->shape[1] == 3 && port->value_count == 12);
    port = find(list, count, "s");
    EXPECT(port->block == 1 && port->shape[0] == 4 && port->value_count == 3);
    INVALID(tilerun_program_inputs(NULL, &list, &count), "program is NULL");
    INVALID(tilerun_program_inputs(program, NULL, &count), "ports is NULL");
    INVALID(tilerun_program_outputs(program, &list, NULL), "count is NULL");
}

static void buffers(TilerunSession *session) {
    float x[6] = {1, 2, 3, 4, 5, 6}, y[12];
#define X(...) &(TilerunShapedInput){"x", TILERUN_DTYPE_FLOAT, x, __VA_ARGS__}
#define RUN(input, name, ...) \
    (poison(y, 12),           \
     tilerun_session_run_shaped(session, input, 1, &(TilerunShapedOutput){name, TILERUN_DTYPE_FLOAT, y, __VA_ARGS__}, 1))
    FAILS(tilerun_session_run_shaped(session, NULL, 0, NULL, 0), "`x` has not been given");
    FAILS(RUN(X(SHAPE(3, 2)), "y", SHAPE(4, 3)), "`x` has shape [2, 3], not [3, 2]");
    KIND(INVALID);
    FAILS(RUN(X(SHAPE(6)), "y", SHAPE(4, 3)), "not [6]");
    FAILS(RUN(X(SHAPE(2, 3)), "y", SHAPE(3, 4)), "`y` has shape [4, 3], not [3, 4]");
    FAILS(RUN(X(SHAPE(2, 3)), "s", SHAPE(4, 2)), "3 float elements, not 8");
    FAILS(RUN(X(SHAPE(2, 3)), "yy", SHAPE(4, 3)), "did you mean `y`");
    KIND(UNKNOWN_NAME);
    INVALID(RUN(X(NULL, 2), "y", SHAPE(4, 3)), "shape is NULL");
    INVALID(RUN(X((size_t[]){2}, 1000), "y", SHAPE(4, 3)), "1000");
    EXPECT(RUN(X(SHAPE(SIZE_MAX, SIZE_MAX)), "y", SHAPE(4, 3)) != TILERUN_STATUS_OK);

    OK(RUN(X(SHAPE(2, 3)), "y", SHAPE(4, 3)));
    EXPECT(equal(y, (float[]){2, 4, 6, 0, 0, 0, 19, 26, 33, 0, 0, 0}, 12));
    OK(RUN(X(SHAPE(2, 3)), "s", SHAPE(3)));
    EXPECT(equal(y, (float[]){2, 3, 4}, 3));
    FAILS(tilerun_session_set_input(session, "w", w), "`w`");
}

static void misfit(void) {
    TilerunConfig *config = configure("target = { preset = 'bow', tiles = 1, tile_bytes = 16 }\n"
                                      "steps = [{ op = 'popops.neg', inputs = ['x'], outputs = ['y'] }]\n");
    TilerunProgram *program;
    FAILS(tilerun_program_compile(config, plugins, &program), "bytes");
    KIND(DOES_NOT_FIT);
    tilerun_config_free(config);
}

int main(void) {
    // [[2, 0], [0, 0], [3, 4], [0, 0]]
    w = array((TilerunTensor){TILERUN_DTYPE_FLOAT, SHAPE(4, 2), (float[]){2, 3, 4}, 3, 1, (uint32_t[]){0, 1, 1, 3, 3}, 5,
                              (uint32_t[]){0, 0, 1}, 3});
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    misfit();

    TilerunConfig *config = configure(CONFIG);
    TilerunProgram *program;
    TilerunSession *session;
    char *report;
    INVALID(tilerun_config_declare_input(config, "x", 77, SHAPE(1)), "77");
    INVALID(tilerun_config_declare_input(NULL, "x", TILERUN_DTYPE_FLOAT, SHAPE(1)), "config is NULL");
    INVALID(tilerun_config_set_constant(config, "w", NULL), "array is NULL");
    FAILS(tilerun_config_declare_input(config, "x", TILERUN_DTYPE_FLOAT, SHAPE(SIZE_MAX)), "limit");
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_program_estimate(program, &report));
    ports(program);
    OK(tilerun_session_new(program, &session));
    tilerun_program_free(program);
    buffers(session);

    tilerun_string_free(report);
    tilerun_session_free(session);
    tilerun_config_free(config);
    tilerun_plugins_free(plugins);
    tilerun_array_free(w);
    return EXIT_SUCCESS;
}
