// Opens, runs and misuses a model. The argument is the file of one that gives 4 * scale * x for a positive x.

#include "expect.h"

enum { FEATURES = 64, LARGEST_BATCH = 5 };
static TilerunPlugins *plugins;

static void ports(const TilerunModel *model) {
    const TilerunPort *list;
    size_t count;
    OK(tilerun_model_inputs(model, &list, &count));
    EXPECT(count == 2 && !strcmp(list[0].name, "x") && list[0].dtype == TILERUN_DTYPE_FLOAT && list[0].rank == 2);
    EXPECT(list[0].shape[0] == TILERUN_OPEN && !strcmp(list[0].dimension_names[0], "batch"));
    EXPECT(list[0].shape[1] == FEATURES && !list[0].dimension_names[1] && list[0].value_count == TILERUN_OPEN);
    EXPECT(list[1].dtype == TILERUN_DTYPE_INT && list[1].shape[0] == TILERUN_OPEN && !list[1].dimension_names[0]);
    OK(tilerun_model_optional_inputs(model, &list, &count));
    EXPECT(count == 0);
    OK(tilerun_model_outputs(model, &list, &count));
    EXPECT(count == 1 && !strcmp(list[0].name, "y"));
}

static void run(const TilerunModel *model, size_t batch, const char *in_report) {
    float values[LARGEST_BATCH * FEATURES];
    for (size_t at = 0; at < batch * FEATURES; at++) {
        values[at] = (float)at;
    }
    TilerunArray *x = array((TilerunTensor){TILERUN_DTYPE_FLOAT, SHAPE(batch, FEATURES), values, .value_count = batch * FEATURES});
    TilerunArray *scale = array((TilerunTensor){TILERUN_DTYPE_INT, SHAPE(1), (int32_t[]){3}, .value_count = 1});
    const TilerunArray *inputs[] = {x, scale};
    TilerunArray *y[2] = {x, x};
    char *report = (char *)values;
    FAILS(tilerun_model_run(model, inputs, 1, y, 1, &report), "2 inputs (x, scale), not 1");
    EXPECT(y[0] == NULL && report == NULL);
    FAILS(tilerun_model_run(model, inputs, 2, y, 2, NULL), "1 outputs, not 2");
    FAILS(tilerun_model_run(model, (const TilerunArray *[]){scale, x}, 2, y, 1, NULL), "input `x`");
    INVALID(tilerun_model_run(model, (const TilerunArray *[]){x, NULL}, 2, y, 1, NULL), "scale is NULL");
    INVALID(tilerun_model_run(model, inputs, 2, NULL, 1, NULL), "outputs is NULL");
    INVALID(tilerun_model_run(NULL, inputs, 2, y, 1, NULL), "model is NULL");

    TilerunTensor view;
    OK(tilerun_model_run(model, inputs, 2, y, 1, &report));
    OK(tilerun_array_view(y[0], &view));
    EXPECT(view.rank == 2 && view.shape[0] == batch && view.value_count == batch * FEATURES);
    for (size_t at = 0; at < view.value_count; at++) {
        EXPECT(((const float *)view.values)[at] == 12 * values[at]);
    }
    EXPECT(strstr(report, "/layer.1/MatMul") && strstr(report, in_report));
    tilerun_string_free(report);
    OK(tilerun_model_estimate(model, inputs, 2, &report));
    EXPECT(strstr(report, "\"run_seconds\":[]") && strstr(report, in_report));
    tilerun_string_free(report);
    tilerun_array_free(x);
    tilerun_array_free(scale);
    tilerun_array_free(y[0]);
}

static void from_memory(const char *path) {
    static char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    const size_t count = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    TilerunConfig *config;
    TilerunModel *model;
    OK(tilerun_config_parse("target = { preset = 'mk1', tiles = 4 }", &config));
    FAILS(tilerun_model_parse(bytes, count / 2, NULL, config, plugins, &model), "model");
    OK(tilerun_model_parse(bytes, count, NULL, config, plugins, &model));
    memset(bytes, 0, count);
    tilerun_config_free(config);
    run(model, 2, "\"preset\":\"mk1\"");
    tilerun_model_free(model);
}

static void as_a_step(const char *path) {
    char text[1024];
    snprintf(text, sizeof text,
             "tensors = { x = { values = 1, shape = [7, 64] }, scale = { values = [3], dtype = 'int' } }\n"
             "steps = [{ model = '%s', inputs = ['x', 'scale'], outputs = ['y'] }]\noutputs.y = 'y.npy'\n", path);
    TilerunConfig *config;
    TilerunProgram *program;
    const TilerunPort *outputs;
    size_t count;
    OK(tilerun_config_parse(text, &config));
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_program_outputs(program, &outputs, &count));
    EXPECT(count == 1 && outputs[0].value_count == 7 * FEATURES);
    tilerun_program_free(program);
    tilerun_config_free(config);
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    TilerunModel *model;
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    FAILS(tilerun_model_open("missing.onnx", NULL, NULL, plugins, &model), "missing.onnx");
    KIND(IO);
    FAILS(tilerun_model_open(arguments[1], "wieghts = 'sparse'", NULL, plugins, &model), "did you mean `weights`");
    FAILS(tilerun_model_open(arguments[1], "weights =", NULL, plugins, &model), "options");
    INVALID(tilerun_model_open(arguments[1], NULL, NULL, NULL, &model), "plugins is NULL");
    from_memory(arguments[1]);
    as_a_step(arguments[1]);

    OK(tilerun_model_open(arguments[1], "weights = 'sparse'", NULL, plugins, &model));
    tilerun_plugins_free(plugins);
    ports(model);
    run(model, 1, "popsparse.");
    run(model, LARGEST_BATCH, "popsparse.");
    tilerun_model_free(model);
    tilerun_model_free(NULL);
    return EXIT_SUCCESS;
}
