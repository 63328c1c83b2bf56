// Multiplies a sparse matrix by a vector on a model of a Bow IPU, and prints the result and the report.

#include <stdio.h>
#include <stdlib.h>
#include <tilerun.h>

static void check(TilerunStatus status) {
    if (status != TILERUN_STATUS_OK) {
        fprintf(stderr, "error: %s\n", tilerun_last_error());
        exit(EXIT_FAILURE);
    }
}

static const char CONFIG[] =
    "target.preset = 'bow'\n"
    "steps = [{ op = 'popsparse.static_matmul', inputs = ['w', 'x'], outputs = ['y'] }]\n"
    "outputs.y = 'y.npy'\n";

int main(void) {
    // [[2, 0, 1], [0, 3, 0]] in CSR.
    const TilerunTensor csr = {
        .dtype = TILERUN_DTYPE_FLOAT,
        .shape = (size_t[]){2, 3},        .rank = 2,
        .values = (float[]){2, 1, 3},     .value_count = 3,
        .block = 1,
        .offsets = (uint32_t[]){0, 2, 3}, .offset_count = 3,
        .columns = (uint32_t[]){0, 2, 1}, .column_count = 3,
    };

    TilerunArray *w;
    TilerunConfig *config;
    TilerunPlugins *plugins;
    TilerunProgram *program;
    TilerunSession *session;
    check(tilerun_array_new(&csr, &w));
    check(tilerun_config_parse(CONFIG, &config));
    check(tilerun_config_set_constant(config, "w", w));
    check(tilerun_config_declare_input(config, "x", TILERUN_DTYPE_FLOAT, (size_t[]){3, 1}, 2));
    check(tilerun_plugins_new(NULL, 0, &plugins));
    check(tilerun_program_compile(config, plugins, &program));
    check(tilerun_session_new(program, &session));

    for (int run = 1; run <= 2; run++) {
        float x[3] = {(float)run, 10, 100}, y[2];
        const TilerunShapedInput input = {"x", TILERUN_DTYPE_FLOAT, x, (size_t[]){3, 1}, 2};
        const TilerunShapedOutput output = {"y", TILERUN_DTYPE_FLOAT, y, (size_t[]){2, 1}, 2};
        check(tilerun_session_run_shaped(session, &input, 1, &output, 1));
        printf("y = [%g, %g]\n", y[0], y[1]);
    }

    char *report;
    check(tilerun_session_report(session, &report));
    puts(report);

    tilerun_string_free(report);
    tilerun_session_free(session);
    tilerun_program_free(program);
    tilerun_plugins_free(plugins);
    tilerun_config_free(config);
    tilerun_array_free(w);
    return EXIT_SUCCESS;
}
