// Reads int64 and bool outputs. The argument is the file of a model that squares x, and says where that changes nothing.

#include "expect.h"

static TilerunPlugins *plugins;

static void as_a_model(const char *path, const TilerunConfig *keeping) {
    TilerunArray *small = array((TilerunTensor){TILERUN_DTYPE_INT, SHAPE(2), (int32_t[]){1, -3}, .value_count = 2});
    TilerunArray *large = array((TilerunTensor){TILERUN_DTYPE_INT64, SHAPE(2), (int64_t[]){1, 65536}, .value_count = 2});
    TilerunArray *y[2];
    TilerunTensor square, same;
    TilerunModel *model;
    const TilerunPort *ports;
    size_t count;
    OK(tilerun_model_open(path, NULL, keeping, plugins, &model));
    OK(tilerun_model_outputs(model, &ports, &count));
    if (!keeping) {
        FAILS(tilerun_model_run(model, (const TilerunArray *[]){large}, 1, y, 2, NULL), "4294967296, which does not fit");
    }
    OK(tilerun_model_run(model, (const TilerunArray *[]){keeping ? large : small}, 1, y, 2, NULL));
    OK(tilerun_array_view(y[0], &square));
    OK(tilerun_array_view(y[1], &same));
    EXPECT(square.dtype == ports[0].dtype && same.dtype == ports[1].dtype);
    if (keeping) {
        EXPECT(square.dtype == TILERUN_DTYPE_INT64 && ((const int64_t *)square.values)[1] == 4294967296);
        EXPECT(same.dtype == TILERUN_DTYPE_BOOL && !memcmp(same.values, "\1\0", 2));
    } else {
        EXPECT(square.dtype == TILERUN_DTYPE_INT && ((const int32_t *)square.values)[1] == 9);
        EXPECT(same.dtype == TILERUN_DTYPE_INT && ((const int32_t *)same.values)[0] == 1);
    }
    tilerun_array_free(y[0]);
    tilerun_array_free(y[1]);
    tilerun_array_free(small);
    tilerun_array_free(large);
    tilerun_model_free(model);
}

static void as_a_step(const char *path) {
    char text[1024];
    snprintf(text, sizeof text,
             "tensors.x = { values = [1, -3], dtype = 'int' }\n"
             "steps = [{ model = '%s', inputs = ['x'], outputs = ['square', 'same'] }]\n"
             "outputs = { square = 'square.npy', same = 'same.npy' }\n", path);
    TilerunConfig *config;
    TilerunProgram *program;
    TilerunSession *session;
    OK(tilerun_config_parse(text, &config));
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_session_new(program, &session));

    int32_t square[2], same[2];
    const TilerunOutput outputs[] = {{"square", TILERUN_DTYPE_INT, square, 2}, {"same", TILERUN_DTYPE_INT, same, 2}};
    OK(tilerun_session_run(session, NULL, 0, outputs, 2));
    EXPECT(square[0] == 1 && square[1] == 9 && same[0] == 1 && same[1] == 0);

    TilerunArray *copy;
    TilerunTensor view;
    OK(tilerun_session_run(session, NULL, 0, NULL, 0));
    OK(tilerun_session_output(session, "square", &copy));
    OK(tilerun_array_view(copy, &view));
    EXPECT(view.dtype == TILERUN_DTYPE_INT && ((const int32_t *)view.values)[1] == 9);
    tilerun_array_free(copy);
    tilerun_session_free(session);
    tilerun_program_free(program);
    tilerun_config_free(config);
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    TilerunConfig *keeping;
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    OK(tilerun_config_parse("", &keeping));
    OK(tilerun_config_keep_types(keeping));
    as_a_model(arguments[1], NULL);
    as_a_model(arguments[1], keeping);
    as_a_step(arguments[1]);
    tilerun_config_free(keeping);
    tilerun_plugins_free(plugins);
    return EXIT_SUCCESS;
}
