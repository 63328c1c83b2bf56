// Calls arrays, configs, programs and sessions, rightly and wrongly. The arguments are the `faulty` test plugin and a
// config that uses it.

#include "expect.h"

static const size_t SQUARE[] = {2, 2};
static const uint32_t OFFSETS[] = {0, 1, 2}, DIAGONAL[] = {0, 1}, CROSSED[] = {1, 0};
static const float VALUES[] = {2, 3, 4, 5};
static const TilerunTensor DENSE = {.dtype = TILERUN_DTYPE_FLOAT, .shape = SQUARE, .rank = 2, .values = VALUES, .value_count = 4};
static const TilerunTensor SPARSE = {TILERUN_DTYPE_FLOAT, SQUARE, 2, VALUES, 2, 1, OFFSETS, 3, DIAGONAL, 2};

static void bad_tensors(void) {
    TilerunTensor tensor;
    TilerunArray *made = (TilerunArray *)&tensor;
#define WITH(base, change) (tensor = base, tensor.change, tilerun_array_new(&tensor, &made))
    INVALID(WITH(DENSE, values = NULL), "values is NULL");
    EXPECT(made == NULL);
    INVALID(WITH(DENSE, values = (const char *)VALUES + 1), "not aligned");
    INVALID(WITH(DENSE, value_count = SIZE_MAX), "must have 4 elements");
    INVALID(WITH(DENSE, shape = NULL), "shape is NULL");
    INVALID(WITH(DENSE, rank = 1000), "1000");
    INVALID(WITH(DENSE, dtype = 77), "77");
    INVALID(WITH(SPARSE, rank = 1), "rank 2");
    INVALID(WITH(SPARSE, block = 0), "at least 1");
    INVALID(WITH(SPARSE, offset_count = 900), "must have 3 elements, not 900");
    INVALID(WITH(SPARSE, column_count = 900), "must have 2 elements, not 900");
    INVALID(WITH(SPARSE, columns = NULL), "columns is NULL");
    FAILS(WITH(SPARSE, block = 3), "3");
    FAILS(WITH(SPARSE, columns = OFFSETS + 1), "2");
    FAILS(WITH(DENSE, shape = ((size_t[]){SIZE_MAX, SIZE_MAX})), "limit");
}

static void null_handles(void) {
    TilerunArray *array;
    TilerunConfig *config;
    TilerunPlugins *plugins;
    TilerunProgram *program;
    TilerunSession *session;
    TilerunTensor tensor;
    char *report;
    INVALID(tilerun_array_new(NULL, &array), "tensor is NULL");
    INVALID(tilerun_array_new(&DENSE, NULL), "out is NULL");
    INVALID(tilerun_array_view(NULL, &tensor), "array is NULL");
    INVALID(tilerun_plugins_new(NULL, 1, &plugins), "libraries is NULL");
    INVALID(tilerun_plugins_new((const char *[]){NULL}, 1, &plugins), "path is NULL");
    INVALID(tilerun_config_open(NULL, &config), "path is NULL");
    INVALID(tilerun_config_parse(NULL, &config), "toml is NULL");
    INVALID(tilerun_config_parse("\xff", &config), "UTF-8");
    INVALID(tilerun_config_set_tensor(NULL, "x", NULL), "config is NULL");
    INVALID(tilerun_config_set_threads(NULL, 1), "config is NULL");
    INVALID(tilerun_program_compile(NULL, NULL, &program), "config is NULL");
    INVALID(tilerun_program_estimate(NULL, &report), "program is NULL");
    INVALID(tilerun_session_new(NULL, &session), "program is NULL");
    INVALID(tilerun_session_set_input(NULL, "x", NULL), "session is NULL");
    INVALID(tilerun_session_run(NULL, NULL, 0, NULL, 0), "session is NULL");
    INVALID(tilerun_session_output(NULL, "y", &array), "session is NULL");
    INVALID(tilerun_session_report(NULL, &report), "session is NULL");
    KIND(INVALID);
    FAILS(tilerun_config_open("missing.toml", &config), "missing.toml");
    KIND(IO);
    FAILS(tilerun_config_parse("tagret.tiles = 1", &config), "did you mean `target`");
    KIND(UNKNOWN_NAME);
    FAILS(tilerun_plugins_new((const char *[]){"missing.so"}, 1, &plugins), "missing.so");
    tilerun_array_free(NULL);
    tilerun_config_free(NULL);
    tilerun_plugins_free(NULL);
    tilerun_program_free(NULL);
    tilerun_session_free(NULL);
    tilerun_string_free(NULL);
}

// The session outlives every handle that it was made from.
static TilerunSession *start(const char *library, const char *path) {
    TilerunArray *w = array(SPARSE), *x = array(DENSE);
    TilerunConfig *config;
    TilerunPlugins *plugins;
    TilerunProgram *program;
    TilerunSession *session;
    char *report;
    OK(tilerun_plugins_new(&library, 1, &plugins));
    OK(tilerun_config_open(path, &config));
    FAILS(tilerun_program_compile(config, plugins, &program), "unknown tensor `w`");
    OK(tilerun_config_set_tensor(config, "w", w));
    OK(tilerun_config_set_tensor(config, "x", x));
    OK(tilerun_config_set_threads(config, 3));
    FAILS(tilerun_config_set_threads(config, 0), "threads");
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_program_estimate(program, &report));
    EXPECT(strstr(report, "faulty::Root") && strstr(report, "\"threads\":3"));
    OK(tilerun_session_new(program, &session));
    tilerun_string_free(report);
    tilerun_array_free(w);
    tilerun_array_free(x);
    tilerun_config_free(config);
    tilerun_plugins_free(plugins);
    tilerun_program_free(program);
    return session;
}

static void bad_buffers(TilerunSession *session) {
    float x[8] = {2, 8, 3, 12}, y[4];
    const TilerunInput good_input = {"x", TILERUN_DTYPE_FLOAT, x, 4};
    const TilerunOutput good_output = {"root", TILERUN_DTYPE_FLOAT, y, 4};
    TilerunInput input;
    TilerunOutput output;
#define RUN(change) \
    (poison(y, 4), input = good_input, output = good_output, change, tilerun_session_run(session, &input, 1, &output, 1))
    FAILS(RUN(input.count = 3), "4 float elements, not 3");
    FAILS(RUN(output.count = 3), "4 float elements, not 3");
    FAILS(RUN(input.dtype = TILERUN_DTYPE_HALF), "not 4 half");
    FAILS(RUN(input.dtype = TILERUN_DTYPE_INT), "not 4 int");
    FAILS(RUN(input.dtype = TILERUN_DTYPE_SHORT), "not 4 short");
    FAILS(RUN(input.dtype = TILERUN_DTYPE_UINT), "not 4 uint");
    FAILS(RUN(input.dtype = TILERUN_DTYPE_USHORT), "not 4 ushort");
    FAILS(RUN(output.name = "rot"), "did you mean `root`");
    INVALID(RUN(input.name = NULL), "name is NULL");
    INVALID(RUN(output.data = NULL), "root is NULL");
    INVALID(RUN(output.data = x + 3), "overlaps");
    INVALID(RUN(input.count = SIZE_MAX), "elements");
    INVALID(tilerun_session_run(session, NULL, 1, NULL, 0), "inputs is NULL");
    INVALID(tilerun_session_run(session, NULL, 0, (TilerunOutput[]){good_output, good_output}, 2), "overlaps");
    FAILS(RUN(x[0] = -2), "-4 has no root");
    KIND(PANIC);
    OK(RUN(x[0] = 2));
    EXPECT(y[0] == 2 && y[1] == 4 && y[2] == 3 && y[3] == 6);
}

static void new_inputs(TilerunSession *session) {
    TilerunTensor crossed = SPARSE, reversed = DENSE, view;
    crossed.columns = CROSSED;
    reversed.values = (float[]){5, 4, 3, 2};
    TilerunArray *w = array(crossed), *x = array(reversed), *y, *same;
    FAILS(tilerun_session_set_input(session, "w", x), "must be sparse");
    OK(tilerun_session_set_input(session, "w", w));
    OK(tilerun_session_set_input(session, "x", x));
    OK(tilerun_session_run(session, NULL, 0, NULL, 0));

    OK(tilerun_session_output(session, "y", &y));
    OK(tilerun_array_view(y, &view));
    EXPECT(view.dtype == TILERUN_DTYPE_FLOAT && view.rank == 2 && view.shape[1] == 2 && view.block == 0);
    EXPECT(view.value_count == 4 && !memcmp(view.values, (float[]){6, 4, 15, 12}, 4 * sizeof(float)));
    OK(tilerun_session_output(session, "w", &same));
    OK(tilerun_array_view(same, &view));
    EXPECT(view.block == 1 && view.offset_count == 3 && view.offsets[2] == 2);
    EXPECT(view.column_count == 2 && view.columns[0] == 1);
    tilerun_array_free(w);
    tilerun_array_free(x);
    tilerun_array_free(y);
    tilerun_array_free(same);
}

int main(int count, char **arguments) {
    EXPECT(count == 3 && *tilerun_last_error() == 0);
    KIND(NONE);
    bad_tensors();
    null_handles();
    TilerunSession *session = start(arguments[1], arguments[2]);
    bad_buffers(session);
    new_inputs(session);
    tilerun_session_free(session);
    puts(tilerun_version());
    return EXIT_SUCCESS;
}
