/* The functions of libpoplar, over which the C++ headers are a thin layer. Programs use those headers, and never this.
 *
 * A function that fails returns zero, and leaves its cause for `tr_take_error`. Text that a function returns lasts
 * until the thread's next call. A type is a place in tilerun's `DType::ALL`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {

struct TrGraph;
struct TrTensor;
struct TrAction;
struct TrRunner;

struct TrSizes {
  const size_t *first;
  size_t count;
};

struct TrTarget {
  char preset[8];
  uint64_t tiles, ipus, tile_bytes, workers, clock_hz, exchange_bytes_per_cycle;
};

/* A dense argument has only `values`. A sparse one has a pattern in block CSR, and `positions` if that may change. */
struct TrArgument {
  const TrTensor *values;
  const TrTensor *positions;
  size_t rows, columns, block;
  TrSizes offsets, block_columns;
};

/* `room` gives the next bytes of a stream, or null if it has failed. */
struct TrStreams {
  void *engine;
  void *(*room)(void *engine, size_t stream, size_t bytes);
  bool (*finish)(void *engine, size_t stream);
};

const char *tr_take_error(bool *does_not_fit);
bool tr_preset(const char *name, TrTarget *target);
uint16_t tr_float_to_half(float value);
float tr_half_to_float(uint16_t bits);

TrGraph *tr_graph_new(const TrTarget *target);
void tr_graph_free(TrGraph *graph);
bool tr_add_codelets(TrGraph *graph, const char *path, const char *flags);
/* It has to be mapped if `end_tile` is zero. */
TrTensor *tr_add_variable(TrGraph *graph, const char *name, size_t type, TrSizes shape, size_t first_tile,
                          size_t end_tile);
TrTensor *tr_add_constant(TrGraph *graph, const char *name, size_t type, TrSizes shape, const void *values,
                          size_t bytes);
bool tr_map(TrGraph *graph, const TrTensor *tensor, size_t tile);
/* `runs` has the start and the end of each. */
bool tr_map_runs(TrGraph *graph, const TrTensor *tensor, TrSizes runs, size_t tile);
bool tr_map_evenly(TrGraph *graph, const TrTensor *tensor, size_t first_tile, size_t end_tile, size_t least,
                   size_t grain);
bool tr_mapping(TrGraph *graph, const TrTensor *tensor, void *context,
                void (*visit)(void *context, size_t tile, TrSizes runs));
bool tr_is_unplaced(TrGraph *graph, const TrTensor *tensor);
bool tr_keep(TrGraph *graph, const TrTensor *tensor);
bool tr_set_first_values(TrGraph *graph, const TrTensor *tensor, const void *values, size_t bytes);
size_t tr_add_compute_set(TrGraph *graph, const char *name);
bool tr_add_sequel(TrGraph *graph, size_t set, const TrAction *sequel);
size_t tr_add_vertex(TrGraph *graph, size_t set, const char *type);
bool tr_map_vertex(TrGraph *graph, size_t vertex, size_t tile);
/* `entry` is SIZE_MAX for the whole field. */
bool tr_connect(TrGraph *graph, size_t vertex, const char *field, size_t entry, const TrTensor *tensor);
bool tr_resize_field(TrGraph *graph, size_t vertex, const char *field, size_t count);
/* One of `reals` and `wholes` is null. */
bool tr_set_values(TrGraph *graph, size_t vertex, const char *field, size_t first, const double *reals,
                   const int64_t *wholes, size_t count);
TrAction *tr_call(TrGraph *graph, size_t first_tile, size_t end_tile, const char *name, const char *op,
                  const TrArgument *arguments, size_t count, const char *options, TrTensor **result);
/* The formats are JSON, and Graphviz with a node for each compute set or for each vertex. */
const char *tr_describe(TrGraph *graph, size_t format);

void tr_tensor_free(TrTensor *tensor);
TrSizes tr_shape(const TrTensor *tensor);
size_t tr_type(const TrTensor *tensor);
bool tr_is_contiguous(const TrTensor *tensor);
TrTensor *tr_slice(const TrTensor *tensor, size_t axis, size_t start, size_t end);
TrTensor *tr_step_by(const TrTensor *tensor, size_t axis, size_t step);
TrTensor *tr_reverse(const TrTensor *tensor, size_t axis);
TrTensor *tr_permute(const TrTensor *tensor, TrSizes axes);
TrTensor *tr_reshape(const TrTensor *tensor, TrSizes shape);
TrTensor *tr_broadcast(const TrTensor *tensor, TrSizes shape);
TrTensor *tr_concat(const TrTensor *const *tensors, size_t count, size_t axis);

void tr_action_free(TrAction *action);
TrAction *tr_sequence(const TrAction *const *actions, size_t count);
TrAction *tr_execute(size_t set);
TrAction *tr_copy(const TrTensor *from, const TrTensor *to);
TrAction *tr_deliver(const TrTensor *result, const TrTensor *to);
TrAction *tr_repeat(uint64_t count, const TrAction *body);
/* `equals` is null to test for any number but zero. */
TrAction *tr_while(const TrAction *before, const TrTensor *flag, const int64_t *equals, const TrAction *body);
TrAction *tr_branch(const TrTensor *flag, const int64_t *equals, const TrAction *taken, const TrAction *other);
TrAction *tr_receive(size_t stream, const char *name, const TrTensor *to);
TrAction *tr_send(size_t stream, const char *name, const TrTensor *from);
/* `body` may be null. */
TrAction *tr_time(const TrAction *body, const TrTensor *to);
TrAction *tr_discard(const TrTensor *tensor);
TrAction *tr_fail(const char *message);

TrRunner *tr_compile(TrGraph *graph, const TrAction *const *programs, size_t count);
/* `options` has a key and then its value, for each. */
bool tr_set_options(TrRunner *runner, const char *const *options, size_t count);
/* It writes the reports that the options ask for. */
void tr_runner_free(TrRunner *runner);
bool tr_run(TrRunner *runner, size_t program, const TrStreams *streams);
bool tr_read(TrRunner *runner, const TrTensor *tensor, void *to, size_t bytes);
bool tr_write(TrRunner *runner, const TrTensor *tensor, const void *from, size_t bytes);
bool tr_set_recording(TrRunner *runner, bool is_recording);
bool tr_forget_runs(TrRunner *runner);
const char *tr_summary(TrRunner *runner, bool shows_steps);

} // extern "C"
