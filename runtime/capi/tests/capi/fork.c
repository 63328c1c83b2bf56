// A child process runs and frees a session that it inherits, as a server's workers do. The argument is the threads.

#define _POSIX_C_SOURCE 200809L
#include "expect.h"
#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

// Large enough to give every thread work.
enum { COUNT = 1 << 22, SECONDS_BEFORE_IT_HAS_HUNG = 120 };
static const char CONFIG[] = "steps = [{ op = 'popops.neg', inputs = ['x'], outputs = ['y'] }]\noutputs.y = 'y.npy'\n";
static float x[COUNT], y[COUNT];

static void run(TilerunSession *session) {
    poison(y, COUNT);
    const TilerunShapedInput input = {"x", TILERUN_DTYPE_FLOAT, x, SHAPE(COUNT)};
    const TilerunShapedOutput output = {"y", TILERUN_DTYPE_FLOAT, y, SHAPE(COUNT)};
    OK(tilerun_session_run_shaped(session, &input, 1, &output, 1));
    for (size_t at = 0; at < COUNT; at++) {
        EXPECT(y[at] == -x[at]);
    }
}

static size_t thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    size_t count = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        count += task->d_name[0] != '.';
    }
    closedir(tasks);
    return count;
}

// Forks. It returns true in the child, and in the parent false once the child has succeeded.
static int in_child(void) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_BEFORE_IT_HAS_HUNG);
        return 1;
    }
    int status;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS);
    return 0;
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    for (size_t at = 0; at < COUNT; at++) {
        x[at] = (float)at;
    }
    TilerunConfig *config;
    TilerunPlugins *plugins;
    TilerunProgram *program;
    TilerunSession *session;
    OK(tilerun_config_parse(CONFIG, &config));
    OK(tilerun_config_declare_input(config, "x", TILERUN_DTYPE_FLOAT, SHAPE(COUNT)));
    OK(tilerun_config_set_threads(config, strtoul(arguments[1], NULL, 10)));
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    OK(tilerun_program_compile(config, plugins, &program));
    OK(tilerun_session_new(program, &session));
    run(session);
    const size_t threads = thread_count();
    EXPECT(threads > 1);

    // One child only frees. The other, and then a child of its own, computes on as many threads as the parent.
    const int only_frees = in_child();
    for (int generation = 0; !only_frees && generation < 2 && in_child(); generation++) {
        run(session);
        EXPECT(thread_count() == threads);
    }
    if (!only_frees) {
        run(session);
    }
    tilerun_session_free(session);
    tilerun_program_free(program);
    tilerun_plugins_free(plugins);
    tilerun_config_free(config);
    return EXIT_SUCCESS;
}
