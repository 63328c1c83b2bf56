// Runs a model whose output's shape depends on values. The argument is the file of one that finds the non-zeros of x.

#include "expect.h"

static void expect_places(TilerunArray *y, size_t count, float last) {
    TilerunTensor view;
    OK(tilerun_array_view(y, &view));
    EXPECT(view.rank == 2 && view.shape[1] == count && ((const float *)view.values)[count - 1] == last);
    tilerun_array_free(y);
}

static void as_a_model(const char *path, const TilerunPlugins *plugins) {
    TilerunModel *model;
    OK(tilerun_model_open(path, NULL, NULL, plugins, &model));
    float values[3] = {0};
    for (size_t count = 1; count <= 3; count++) {
        values[count - 1] = 5;
        TilerunArray *x = array((TilerunTensor){TILERUN_DTYPE_FLOAT, SHAPE(3), values, .value_count = 3});
        const TilerunArray *inputs[] = {x};
        TilerunArray *y;
        char *report;
        OK(tilerun_model_run(model, inputs, 1, &y, 1, NULL));
        expect_places(y, count, (float)count - 1);
        FAILS(tilerun_model_estimate(model, inputs, 1, &report), "depend on values");
        tilerun_array_free(x);
    }
    tilerun_model_free(model);
}

static void as_a_step(const char *path, const TilerunPlugins *plugins) {
    char text[1024];
    snprintf(text, sizeof text,
             "tensors.x.values = [5, 0, 5]\nsteps = [{ model = '%s', inputs = ['x'], outputs = ['y'] }]\n"
             "outputs.y = 'y.npy'\n", path);
    TilerunConfig *config;
    TilerunProgram *program;
    TilerunSession *session;
    TilerunArray *y;
    float buffer[2];
    OK(tilerun_config_parse(text, &config));
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_session_new(program, &session));
    const TilerunOutput output = {.name = "y", .dtype = TILERUN_DTYPE_FLOAT, .data = buffer, .count = 2};
    FAILS(tilerun_session_run(session, NULL, 0, &output, 1), "depends on values");
    OK(tilerun_session_run(session, NULL, 0, NULL, 0));
    OK(tilerun_session_output(session, "y", &y));
    expect_places(y, 2, 2);
    tilerun_session_free(session);
    tilerun_program_free(program);
    tilerun_config_free(config);
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    TilerunPlugins *plugins;
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    as_a_model(arguments[1], plugins);
    as_a_step(arguments[1], plugins);
    tilerun_plugins_free(plugins);
    return EXIT_SUCCESS;
}
