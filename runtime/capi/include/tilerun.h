/* The C API of tilerun. Generated from runtime/capi; do not edit.
 *
 * - A function that can fail returns a TilerunStatus, and tilerun_last_error() then says why.
 * - A function that makes something writes it to its last argument, or NULL if it fails. Release it with the matching
 *   _free function, which accepts NULL. Handles may be freed in any order.
 * - Strings end in a zero and are UTF-8. Counts are of elements, not bytes.
 * - A pointer must be valid for what it is said to hold. NULL is an error, except for an array of no elements.
 * - Several threads may share a handle as long as all of them pass it as const.
 */

#ifndef TILERUN_H
#define TILERUN_H

#include <stddef.h>
#include <stdint.h>

// How a call ended. Later versions may add kinds of failure.
typedef enum TilerunStatus {
  // It succeeded.
  TILERUN_STATUS_OK = 0,
  // An argument breaks the rules of this header: it is NULL or misaligned, overlaps another, and so on.
  TILERUN_STATUS_INVALID_ARGUMENT = 1,
  // The runtime refused: a bad config or file, an unknown name, a size that the program does not have, or an error
  // or a panic in a plugin. Every handle stays usable.
  TILERUN_STATUS_FAILED = 2,
  // A bug in tilerun itself. Free the handles that the call was given.
  TILERUN_STATUS_INTERNAL_ERROR = 3,
} TilerunStatus;

// A dense tensor or a sparse matrix, with its own copy of the data. It never changes.
typedef struct TilerunArray TilerunArray;

// A program as TOML describes it.
typedef struct TilerunConfig TilerunConfig;

// The plugins that programs can use.
typedef struct TilerunPlugins TilerunPlugins;

// A compiled program, with the inputs that its config gave it. It serves any number of sessions at once.
typedef struct TilerunProgram TilerunProgram;

// A program with its own inputs, memory and threads.
typedef struct TilerunSession TilerunSession;

// The type of a tensor's elements: one of the `TILERUN_DTYPE_` values.
typedef uint32_t TilerunDType;

// Describes a tensor. Leave the last five members zero for a dense one.
typedef struct TilerunTensor {
  // The elements' type.
  TilerunDType dtype;
  // The dimensions, in elements.
  const size_t *shape;
  // How many dimensions there are; 2 if it is sparse.
  size_t rank;
  // Row-major. If it is sparse: block after block, each row-major.
  const void *values;
  // How many values there are.
  size_t value_count;
  // 0 if it is dense. Otherwise the side of its square blocks, which is 1 for plain CSR.
  size_t block;
  // Where each row of blocks starts in `columns`, and where the last ends.
  const uint32_t *offsets;
  // One more than the rows of blocks.
  size_t offset_count;
  // Each block's column, counted in blocks, ascending within a row.
  const uint32_t *columns;
  // How many blocks there are.
  size_t column_count;
} TilerunTensor;

// The caller's memory for a dense input of one run.
typedef struct TilerunInput {
  // The tensor's name in the config.
  const char *name;
  // The elements' type.
  TilerunDType dtype;
  // Row-major. Memory aligned to 64 bytes is the fastest.
  const void *data;
  // How many elements there are.
  size_t count;
} TilerunInput;

// The caller's memory for an output of one run. It may overlap no input and no other output.
typedef struct TilerunOutput {
  // The tensor's name in the config's `[outputs]`.
  const char *name;
  // The elements' type.
  TilerunDType dtype;
  // Row-major or, if the tensor is sparse, in its pattern's order.
  void *data;
  // How many elements there are.
  size_t count;
} TilerunOutput;

// `float`
#define TILERUN_DTYPE_FLOAT 0

// IEEE binary16
#define TILERUN_DTYPE_HALF 1

// `int32_t`
#define TILERUN_DTYPE_INT 2

// `int16_t`
#define TILERUN_DTYPE_SHORT 3

// `uint32_t`
#define TILERUN_DTYPE_UINT 4

// `uint16_t`
#define TILERUN_DTYPE_USHORT 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Checks and copies a tensor.
enum TilerunStatus tilerun_array_new(const struct TilerunTensor *tensor, struct TilerunArray **out);

// Describes an array. The pointers are valid until it is freed.
enum TilerunStatus tilerun_array_view(const struct TilerunArray *array, struct TilerunTensor *out);

// Frees an array.
void tilerun_array_free(struct TilerunArray *array);

// Loads `count` library files, then adds the stock plugins, which are built in. The first of each name wins.
//
// A plugin is native code with all of this process's rights. It stays loaded until the process exits.
enum TilerunStatus tilerun_plugins_new(const char *const *libraries, size_t count, struct TilerunPlugins **out);

// Frees the list of plugins. Programs keep those that they use.
void tilerun_plugins_free(struct TilerunPlugins *plugins);

// Reads a config file. Its `[plugins]` are not loaded, and its `[outputs]` are kept for reading but never saved.
enum TilerunStatus tilerun_config_open(const char *path, struct TilerunConfig **out);

// Like `tilerun_config_open`, for a config in memory. Its paths are relative to the working folder.
enum TilerunStatus tilerun_config_parse(const char *toml, struct TilerunConfig **out);

// Gives the program an input from memory, in place of any tensor of that name in `[tensors]`.
enum TilerunStatus tilerun_config_set_tensor(struct TilerunConfig *config,
                                             const char *name,
                                             const struct TilerunArray *array);

// Sets how many threads each session computes on. By default there is one for each core.
enum TilerunStatus tilerun_config_set_threads(struct TilerunConfig *config, size_t threads);

// Frees a config.
void tilerun_config_free(struct TilerunConfig *config);

// Reads a config's tensors and compiles its program.
enum TilerunStatus tilerun_program_compile(const struct TilerunConfig *config,
                                           const struct TilerunPlugins *plugins,
                                           struct TilerunProgram **out);

// The report that a run would give, as JSON, without any floating-point work. Free it with `tilerun_string_free`.
enum TilerunStatus tilerun_program_estimate(const struct TilerunProgram *program, char **out);

// Frees a program. Its sessions keep what they need.
void tilerun_program_free(struct TilerunProgram *program);

// Frees a report.
void tilerun_string_free(char *string);

// Starts a session whose inputs are the config's tensors.
enum TilerunStatus tilerun_session_new(const struct TilerunProgram *program, struct TilerunSession **out);

// Replaces an input with one of the same type and shape. A sparse one may have new values and, if only dynamic ops take
// it, a new pattern. If it is refused, the session keeps the old one.
enum TilerunStatus tilerun_session_set_input(struct TilerunSession *session,
                                             const char *name,
                                             const struct TilerunArray *array);

// Runs the program once, reading and writing the caller's buffers in place. An input that is given no buffer keeps the
// session's own values. After a run with no buffers at all, `tilerun_session_output` reads the results.
enum TilerunStatus tilerun_session_run(struct TilerunSession *session,
                                       const struct TilerunInput *inputs,
                                       size_t input_count,
                                       const struct TilerunOutput *outputs,
                                       size_t output_count);

// A copy of one of the last run's outputs.
enum TilerunStatus tilerun_session_output(const struct TilerunSession *session,
                                          const char *name,
                                          struct TilerunArray **out);

// The last run's report, as JSON. Free it with `tilerun_string_free`.
enum TilerunStatus tilerun_session_report(const struct TilerunSession *session, char **out);

// Ends a session and its threads.
void tilerun_session_free(struct TilerunSession *session);

// Why this thread's last failed call failed, or "" if none has. It is valid until the thread's next failure.
const char *tilerun_last_error(void);

// The library's version, such as "0.1.0".
const char *tilerun_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TILERUN_H */
