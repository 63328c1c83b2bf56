/* The C API of tilerun. Generated from runtime/capi; do not edit.
 *
 * - A function that can fail returns a TilerunStatus, and tilerun_last_error() then says why.
 * - A function that makes something writes it to its last argument, or NULL if it fails. Release it with the matching
 *   _free function, which accepts NULL. Handles may be freed in any order.
 * - Strings end in a zero and are UTF-8. Counts are of elements, not bytes.
 * - A pointer must be valid for what it is said to hold. NULL is an error, except for an array of no elements.
 * - Several threads may share a handle as long as all of them pass it as const.
 * - After fork(), the child may use and free any handle that no other thread was using at that moment.
 */

#ifndef TILERUN_H
#define TILERUN_H

#include <stddef.h>
#include <stdint.h>

// Stands for a size or a rank that a model leaves open.
#define TILERUN_OPEN SIZE_MAX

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

// The class of a failure. Messages may be reworded, so match on this. Later versions may add kinds.
typedef enum TilerunErrorKind {
  // No call has failed on this thread.
  TILERUN_ERROR_KIND_NONE = 0,
  // An argument, shape, type, option, value or file's content is wrong, or the cause has no other kind.
  TILERUN_ERROR_KIND_INVALID = 1,
  // No op, option, tensor, key or the like has this name.
  TILERUN_ERROR_KIND_UNKNOWN_NAME = 2,
  // The program needs more memory than a tile of the target has.
  TILERUN_ERROR_KIND_DOES_NOT_FIT = 3,
  // This machine has too little memory left.
  TILERUN_ERROR_KIND_OUT_OF_MEMORY = 4,
  // The system could not open or read a file, or start a thread.
  TILERUN_ERROR_KIND_IO = 5,
  // The input is well formed, but uses something that tilerun or a plugin does not have.
  TILERUN_ERROR_KIND_UNSUPPORTED = 6,
  // The work was asked to stop.
  TILERUN_ERROR_KIND_INTERRUPTED = 7,
  // A plugin or tilerun itself has a bug.
  TILERUN_ERROR_KIND_PANIC = 8,
  // A C++ file did not compile. The message has the compiler's own lines.
  TILERUN_ERROR_KIND_COMPILER = 9,
} TilerunErrorKind;

// A dense tensor or a sparse matrix, with its own copy of the data. It never changes.
typedef struct TilerunArray TilerunArray;

// A program as TOML describes it.
typedef struct TilerunConfig TilerunConfig;

// An ONNX model. It takes inputs of any shapes that its file allows, at any time, on one copy of its weights.
typedef struct TilerunModel TilerunModel;

// The plugins that programs, sparse matrices and models can use. All of them compute on the process's one pool of
// threads.
typedef struct TilerunPlugins TilerunPlugins;

// A compiled program, with the inputs that its config gave it. It serves any number of sessions at once.
typedef struct TilerunProgram TilerunProgram;

// A program with its own inputs and memory.
typedef struct TilerunSession TilerunSession;

// A sparse matrix of floats, halves or doubles that is packed once, and multiplies any width on either side.
typedef struct TilerunSparseMatrix TilerunSparseMatrix;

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

// Like `TilerunInput`, with a shape that is checked.
typedef struct TilerunShapedInput {
  // The tensor's name in the config. A `TilerunSparseMatrix` does not read it.
  const char *name;
  // The elements' type.
  TilerunDType dtype;
  // Row-major. Memory aligned to 64 bytes is the fastest.
  const void *data;
  // The dimensions.
  const size_t *shape;
  // How many dimensions there are.
  size_t rank;
} TilerunShapedInput;

// Like `TilerunOutput`, with a shape that is checked.
typedef struct TilerunShapedOutput {
  // The tensor's name in the config's `[outputs]`. A `TilerunSparseMatrix` does not read it.
  const char *name;
  // The elements' type.
  TilerunDType dtype;
  // Row-major or, if the tensor is sparse, in its pattern's order.
  void *data;
  // The dimensions. The values of a sparse tensor have one: how many there are.
  const size_t *shape;
  // How many dimensions there are.
  size_t rank;
} TilerunShapedOutput;

// An input or an output. Its pointers are valid until its program or model is freed.
typedef struct TilerunPort {
  // Its name.
  const char *name;
  // The elements' type. A model's int64 and bool are `TILERUN_DTYPE_INT`, but see `tilerun_config_keep_types`.
  TilerunDType dtype;
  // The dimensions, in elements. A model's may be `TILERUN_OPEN`.
  const size_t *shape;
  // For each dimension, the name that a model gives it, or NULL.
  const char *const *dimension_names;
  // How many dimensions there are, or `TILERUN_OPEN` if a model does not say.
  size_t rank;
  // How many values are stored, or `TILERUN_OPEN` if the shape is open.
  size_t value_count;
  // 0 if it is dense. Otherwise the side of its square blocks.
  size_t block;
} TilerunPort;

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

// `int8_t`
#define TILERUN_DTYPE_INT8 6

// `uint8_t`
#define TILERUN_DTYPE_UINT8 7

// `double`
#define TILERUN_DTYPE_DOUBLE 8

// `int64_t`
#define TILERUN_DTYPE_INT64 9

// One byte that is 0 or 1
#define TILERUN_DTYPE_BOOL 10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Checks and copies a tensor.
enum TilerunStatus tilerun_array_new(const struct TilerunTensor *tensor, struct TilerunArray **out);

// Describes an array. The pointers are valid until it is freed.
enum TilerunStatus tilerun_array_view(const struct TilerunArray *array, struct TilerunTensor *out);

// Frees an array.
void tilerun_array_free(struct TilerunArray *array);

// Reads a config file. Its `[plugins]` are not loaded, and its `[outputs]` are kept for reading but never saved.
enum TilerunStatus tilerun_config_open(const char *path, struct TilerunConfig **out);

// Like `tilerun_config_open`, for a config in memory. Its paths are relative to the working folder.
enum TilerunStatus tilerun_config_parse(const char *toml, struct TilerunConfig **out);

// Gives the program an input from memory, in place of any tensor of that name in `[tensors]`.
enum TilerunStatus tilerun_config_set_tensor(struct TilerunConfig *config,
                                             const char *name,
                                             const struct TilerunArray *array);

// Like `tilerun_config_set_tensor`, for a tensor that never changes. It is packed once, and all programs and sessions
// that are given this array share that. It is not among a program's inputs.
enum TilerunStatus tilerun_config_set_constant(struct TilerunConfig *config,
                                               const char *name,
                                               const struct TilerunArray *array);

// Gives the program a dense input that has no values yet, in place of any tensor of that name in `[tensors]`. Each run
// needs a buffer for it, until `tilerun_session_set_input` gives it values.
enum TilerunStatus tilerun_config_declare_input(struct TilerunConfig *config,
                                                const char *name,
                                                TilerunDType dtype,
                                                const size_t *shape,
                                                size_t rank);

// Sets the most threads that one run computes on. By default that is one for each core.
enum TilerunStatus tilerun_config_set_threads(struct TilerunConfig *config, size_t threads);

// Has the programs and models that are made with this config give int64 and bool outputs in those types. Without it they
// give them as `TILERUN_DTYPE_INT`, and a value that does not fit that is an error.
enum TilerunStatus tilerun_config_keep_types(struct TilerunConfig *config);

// Frees a config.
void tilerun_config_free(struct TilerunConfig *config);

// Prepares a sparse array. Only the target and the threads of `config` count; NULL means this machine and all its cores.
enum TilerunStatus tilerun_sparse_matrix_new(const struct TilerunArray *array,
                                             const struct TilerunConfig *config,
                                             const struct TilerunPlugins *plugins,
                                             struct TilerunSparseMatrix **out);

// The transpose of a matrix. It shares everything with the matrix, and is freed on its own.
enum TilerunStatus tilerun_sparse_matrix_transposed(const struct TilerunSparseMatrix *matrix,
                                                    struct TilerunSparseMatrix **out);

// How many rows and columns a matrix has.
enum TilerunStatus tilerun_sparse_matrix_shape(const struct TilerunSparseMatrix *matrix, size_t *rows, size_t *columns);

// Sets `y` to the matrix times `x`. Both are matrices, or both are vectors, of the matrix's type.
enum TilerunStatus tilerun_sparse_matrix_multiply(const struct TilerunSparseMatrix *matrix,
                                                  const struct TilerunShapedInput *x,
                                                  const struct TilerunShapedOutput *y);

// Like `tilerun_sparse_matrix_multiply`, with `x` on the left: sets `y` to `x` times the matrix.
enum TilerunStatus tilerun_sparse_matrix_multiply_left(const struct TilerunSparseMatrix *matrix,
                                                       const struct TilerunShapedInput *x,
                                                       const struct TilerunShapedOutput *y);

// Frees a sparse matrix.
void tilerun_sparse_matrix_free(struct TilerunSparseMatrix *matrix);

// Opens an ONNX file.
//
// `options` is TOML with the options of a model step, such as "precision = 'half'", or NULL. Only the target, the
// threads and `tilerun_config_keep_types` count in `config`; NULL means this machine and all its cores.
enum TilerunStatus tilerun_model_open(const char *path,
                                      const char *options,
                                      const struct TilerunConfig *config,
                                      const struct TilerunPlugins *plugins,
                                      struct TilerunModel **out);

// Like `tilerun_model_open`, for the `count` bytes of a file in memory. They are copied.
enum TilerunStatus tilerun_model_parse(const void *bytes,
                                       size_t count,
                                       const char *options,
                                       const struct TilerunConfig *config,
                                       const struct TilerunPlugins *plugins,
                                       struct TilerunModel **out);

// Lists a model's inputs.
enum TilerunStatus tilerun_model_inputs(const struct TilerunModel *model,
                                        const struct TilerunPort **ports,
                                        size_t *count);

// Lists the inputs of a model that have defaults.
enum TilerunStatus tilerun_model_optional_inputs(const struct TilerunModel *model,
                                                 const struct TilerunPort **ports,
                                                 size_t *count);

// Lists a model's outputs.
enum TilerunStatus tilerun_model_outputs(const struct TilerunModel *model,
                                         const struct TilerunPort **ports,
                                         size_t *count);

// Runs a model on an array for each of its inputs, in their order, and makes one for each of its first `output_count`
// outputs. Unless `report` is NULL, it makes the run's report too, as JSON: free that with `tilerun_string_free`.
//
// Arrays for its optional inputs may follow, in their order. One that is NULL or left out keeps its default.
enum TilerunStatus tilerun_model_run(const struct TilerunModel *model,
                                     const struct TilerunArray *const *inputs,
                                     size_t input_count,
                                     struct TilerunArray **outputs,
                                     size_t output_count,
                                     char **report);

// The report that `tilerun_model_run` would give, without any floating-point work.
enum TilerunStatus tilerun_model_estimate(const struct TilerunModel *model,
                                          const struct TilerunArray *const *inputs,
                                          size_t input_count,
                                          char **out);

// Frees a model.
void tilerun_model_free(struct TilerunModel *model);

// Loads `count` library files, then adds the stock plugins, which are built in. The first of each name wins.
//
// A plugin is native code with all of this process's rights. It stays loaded until the process exits.
enum TilerunStatus tilerun_plugins_new(const char *const *libraries, size_t count, struct TilerunPlugins **out);

// Frees the list of plugins. Programs, sparse matrices and models keep those that they use.
void tilerun_plugins_free(struct TilerunPlugins *plugins);

// Reads a config's tensors and compiles its program.
enum TilerunStatus tilerun_program_compile(const struct TilerunConfig *config,
                                           const struct TilerunPlugins *plugins,
                                           struct TilerunProgram **out);

// Lists a program's inputs, with the patterns' sizes as they were planned.
enum TilerunStatus tilerun_program_inputs(const struct TilerunProgram *program,
                                          const struct TilerunPort **ports,
                                          size_t *count);

// Lists a program's outputs, so that their buffers can be made before any run.
enum TilerunStatus tilerun_program_outputs(const struct TilerunProgram *program,
                                           const struct TilerunPort **ports,
                                           size_t *count);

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
//
// It checks only each buffer's type and count: `tilerun_session_run_shaped` checks its shape.
enum TilerunStatus tilerun_session_run(struct TilerunSession *session,
                                       const struct TilerunInput *inputs,
                                       size_t input_count,
                                       const struct TilerunOutput *outputs,
                                       size_t output_count);

// Like `tilerun_session_run`, but it refuses a buffer that has the right number of elements in another shape.
enum TilerunStatus tilerun_session_run_shaped(struct TilerunSession *session,
                                              const struct TilerunShapedInput *inputs,
                                              size_t input_count,
                                              const struct TilerunShapedOutput *outputs,
                                              size_t output_count);

// A copy of one of the last run's outputs.
enum TilerunStatus tilerun_session_output(const struct TilerunSession *session,
                                          const char *name,
                                          struct TilerunArray **out);

// The last run's report, as JSON. Free it with `tilerun_string_free`.
enum TilerunStatus tilerun_session_report(const struct TilerunSession *session, char **out);

// Frees a session.
void tilerun_session_free(struct TilerunSession *session);

// Why this thread's last failed call failed, or "" if none has. It is valid until the thread's next failure.
const char *tilerun_last_error(void);

// The kind of the failure that `tilerun_last_error` describes.
enum TilerunErrorKind tilerun_last_error_kind(void);

// The library's version, such as "0.3.0".
const char *tilerun_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TILERUN_H */
