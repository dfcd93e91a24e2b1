// The C API, for C99 and for any language that can call it. The manual's "The C API" lists every
// operation's arguments.
//
// A function that can fail returns a status, and writes its results only with SJ_OK. Any thread may
// call. What a function makes is the caller's, who gives it to its `destroy`; that takes null too.

#ifndef STRUCTJIT_STRUCTJIT_H
#define STRUCTJIT_STRUCTJIT_H

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size)
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SJ_API __attribute__((visibility("default")))

/// As structjit::ErrorCode. A later release may add more.
typedef enum sj_status {
  SJ_OK,
  SJ_INVALID_ARGUMENT,
  SJ_INVALID_TYPE,
  SJ_UNSUPPORTED_LAYOUT,
  SJ_UNAVAILABLE,
  SJ_OUT_OF_MEMORY,
  SJ_COMPILE_FAILED,
  SJ_CACHE_MISS,
  SJ_DEVICE_ERROR,
  SJ_OTHER_ERROR  ///< Such as an exception from a callback.
} sj_status;

/// Why this thread's latest failure happened. The text lasts until its next one.
SJ_API const char* sj_error_message(void);

/// "major.minor.patch".
SJ_API const char* sj_version(void);

// Tensors and arguments

typedef enum sj_device_kind { SJ_CPU, SJ_CUDA } sj_device_kind;

typedef struct sj_device {
  int32_t kind;  ///< An sj_device_kind.
  int32_t index;
} sj_device;

typedef enum sj_dtype {
  SJ_F32,
  SJ_F64,
  SJ_F16,
  SJ_BF16,
  SJ_C64,
  SJ_C128,
  SJ_I32,
  SJ_BOOL,
  SJ_I64,  ///< Only for seeds, and for what a user's function captures.
  SJ_E4M3  ///< FP8, only for the pages of a KV cache.
} sj_dtype;

/// A view of memory that the caller owns.
typedef struct sj_tensor {
  const void* data;  ///< That of an output is written.
  sj_device device;
  int32_t dtype;  ///< An sj_dtype.
  int32_t rank;   ///< At most 8.
  const int64_t* shape;
  const int64_t* strides;  ///< In elements. Null means dense and row-major.
} sj_tensor;

typedef enum sj_kind {
  SJ_ABSENT,  ///< The same as leaving the argument out.
  SJ_TENSOR,
  SJ_INTEGER,  ///< A flag too, as 0 or 1, and a choice by its position.
  SJ_REAL,
  SJ_TEXT,      ///< A choice by its name, or a path.
  SJ_INTEGERS,  ///< `pointer` has `integer` values of int64_t.
  SJ_GROUP,     ///< `pointer` has `integer` more arguments. It needs no name.
  SJ_LIST       ///< `pointer` has the `integer` arguments that this one is made of.
} sj_kind;

/// One named argument. Only the members of its kind are read.
typedef struct sj_arg {
  const char* name;
  int32_t kind;  ///< An sj_kind.
  int64_t integer;
  double real;
  const void* pointer;
  sj_tensor tensor;
} sj_arg;

static inline sj_arg sj_tensor_arg(const char* name, sj_tensor value) {
  const sj_arg arg = {name, SJ_TENSOR, 0, 0, NULL, value};
  return arg;
}

static inline sj_arg sj_integer_arg(const char* name, int64_t value) {
  const sj_arg arg = {name, SJ_INTEGER, value, 0, NULL, {NULL, {0, 0}, 0, 0, NULL, NULL}};
  return arg;
}

/// Such as the `axes` of a transform. The values are not copied.
static inline sj_arg sj_integers_arg(const char* name, const int64_t* values, size_t count) {
  const sj_arg arg = {name, SJ_INTEGERS, (int64_t)count,
                      0,    values,      {NULL, {0, 0}, 0, 0, NULL, NULL}};
  return arg;
}

static inline sj_arg sj_real_arg(const char* name, double value) {
  const sj_arg arg = {name, SJ_REAL, 0, value, NULL, {NULL, {0, 0}, 0, 0, NULL, NULL}};
  return arg;
}

static inline sj_arg sj_text_arg(const char* name, const char* value) {
  const sj_arg arg = {name, SJ_TEXT, 0, 0, value, {NULL, {0, 0}, 0, 0, NULL, NULL}};
  return arg;
}

/// A user's function is a list: its code as text, and then its captures, each by the name that the
/// code uses. Its gradient is a list of tensors with the names of the captures that they belong to.
static inline sj_arg sj_list_arg(const char* name, const sj_arg* parts, size_t count) {
  const sj_arg arg = {name, SJ_LIST, (int64_t)count, 0, parts, {NULL, {0, 0}, 0, 0, NULL, NULL}};
  return arg;
}

// Streams

/// Where calls run. On a GPU they are queued; on the CPU they finish before they return.
typedef struct sj_stream sj_stream;

/// The first usable GPU, or else the CPU.
SJ_API sj_status sj_best_device(sj_device* device);

/// Borrows a `cudaStream_t`. Null is the CPU, or a GPU's legacy default stream.
SJ_API sj_status sj_stream_borrow(sj_device device, void* native_handle, sj_stream** stream);
/// On a GPU, a new non-blocking stream.
SJ_API sj_status sj_stream_create(sj_device device, sj_stream** stream);
SJ_API void sj_stream_destroy(sj_stream* stream);
SJ_API sj_status sj_stream_native_handle(const sj_stream* stream, void** native_handle);
SJ_API sj_status sj_stream_synchronize(const sj_stream* stream);

/// Memory that is aligned to 16 bytes, or null if there is none.
typedef void* (*sj_allocate_fn)(void* context, size_t bytes);
/// Work that uses the memory may still be queued: reuse it only in the stream's order.
typedef void (*sj_deallocate_fn)(void* context, void* data, size_t bytes);
/// Calls `body(work, begin, end)`, on any threads, for ranges that cover [0, count) exactly once,
/// and returns when all have finished.
typedef void (*sj_parallel_for_fn)(void* context, int64_t count,
                                   void (*body)(void* work, int64_t begin, int64_t end),
                                   void* work);

// Each of these makes the same stream with one thing replaced.

/// The stream's present settings, with these changed as by sj_configure.
SJ_API sj_status sj_stream_with_settings(const sj_stream* stream, const sj_arg* changes,
                                         size_t count, sj_stream** result);
SJ_API sj_status sj_stream_with_allocator(const sj_stream* stream, sj_allocate_fn allocate,
                                          sj_deallocate_fn deallocate, void* context,
                                          sj_stream** result);
SJ_API sj_status sj_stream_with_parallel_for(const sj_stream* stream,
                                             sj_parallel_for_fn parallel_for, void* context,
                                             sj_stream** result);

// Operations

/// Runs "attention", "attention_backward" or any other operation. Arguments come in any order, and
/// an option that is left out has its default. An unknown name is an error, as is a repeated one.
SJ_API sj_status sj_call(const sj_stream* stream, const char* operation, const sj_arg* args,
                         size_t count);

/// Does all that sj_call would but run: it checks, tunes, compiles and loads. The tensors are
/// neither read nor written.
SJ_API sj_status sj_prepare(const sj_stream* stream, const char* operation, const sj_arg* args,
                            size_t count);

/// Loads every kernel that a workload needs; null means those of the stream's bundles. It fails
/// with SJ_CACHE_MISS if a problem cannot run or a bundle is unusable. `ready` may be null.
SJ_API sj_status sj_warm_up(const sj_stream* stream, const char* workload, size_t* ready);

typedef enum sj_role {
  SJ_INPUT,
  SJ_OUTPUT,
  SJ_IN_PLACE,  ///< Read and written.
  SJ_OPTION
} sj_role;

/// What an operation takes. It is the library's, which may add members at the end.
typedef struct sj_parameter {
  const char* name;
  int32_t role;  ///< An sj_role.
  /// "tensor", "indices", "flag", "integer", "real", "choice", "integers" or "function".
  const char* type;
  int32_t is_required;
  int32_t has_gradient;
  /// The inputs whose gradients need it, with spaces between them. "*" stands for all.
  const char* needed_for;
  const char* choices;  ///< With spaces between them.
  sj_arg default_value;
} sj_parameter;

/// Both count from 0, and give null past the end.
SJ_API const char* sj_operation_name(size_t index);
SJ_API const sj_parameter* sj_operation_parameter(const char* operation, size_t index);

// Buffers, for programs with no CUDA runtime of their own

/// A dense tensor on a device. It must outlive the queued work that uses it.
typedef struct sj_buffer sj_buffer;

/// The elements are not initialised.
SJ_API sj_status sj_buffer_create(sj_device device, int32_t dtype, int32_t rank,
                                  const int64_t* shape, sj_buffer** buffer);
SJ_API void sj_buffer_destroy(sj_buffer* buffer);
SJ_API sj_tensor sj_buffer_tensor(const sj_buffer* buffer);
/// Both copy all `count` elements after the work already on `stream`, and wait for that.
SJ_API sj_status sj_buffer_upload(const sj_stream* stream, sj_buffer* buffer, const void* values,
                                  size_t count);
SJ_API sj_status sj_buffer_download(const sj_stream* stream, const sj_buffer* buffer, void* values,
                                    size_t count);

// Sparse patterns and block masks. Each lives on its stream's device, and must outlive the queued
// work that uses it.

typedef struct sj_pattern sj_pattern;

/// Stored tile i is at (block_rows[i], block_columns[i]) in the grid of tiles. Both arrays are on
/// the host. `tile` is 1, 16, 32, 64 or 128.
SJ_API sj_status sj_pattern_create(const sj_stream* stream, int64_t rows, int64_t columns,
                                   int32_t tile, const int32_t* block_rows,
                                   const int32_t* block_columns, size_t tiles,
                                   sj_pattern** pattern);
SJ_API void sj_pattern_destroy(sj_pattern* pattern);
/// For "spmm" and "sampled_product".
SJ_API sj_arg sj_pattern_arg(const sj_pattern* pattern);

/// The makers are those of structjit::BlockMask. `block` is 16, 32, 64 or 128.
typedef struct sj_mask sj_mask;

SJ_API sj_status sj_mask_local(const sj_stream* stream, int64_t length, int64_t window_size,
                               int32_t block, sj_mask** mask);
SJ_API sj_status sj_mask_causal_local(const sj_stream* stream, int64_t length, int64_t window_size,
                                      int32_t block, sj_mask** mask);
SJ_API sj_status sj_mask_local_global(const sj_stream* stream, int64_t length, int64_t window_size,
                                      int64_t global_tokens, int32_t block, sj_mask** mask);
SJ_API sj_status sj_mask_strided(const sj_stream* stream, int64_t length, int64_t stride,
                                 int32_t block, sj_mask** mask);
SJ_API sj_status sj_mask_random(const sj_stream* stream, int64_t length, double sparsity,
                                uint64_t seed, int32_t block, sj_mask** mask);
SJ_API sj_status sj_mask_from_blocks(const sj_stream* stream, const sj_tensor* keep, int32_t block,
                                     sj_mask** mask);
/// `full_counts` and `full_indices` may both be null.
SJ_API sj_status sj_mask_from_lists(const sj_stream* stream, const sj_tensor* counts,
                                    const sj_tensor* indices, const sj_tensor* full_counts,
                                    const sj_tensor* full_indices, int64_t key_blocks,
                                    int32_t block, sj_mask** mask);
/// `parts` are those of a function, as for sj_list_arg. They are copied, but a tensor's data is
/// not.
SJ_API sj_status sj_mask_from_function(const sj_stream* stream, const sj_arg* parts, size_t count,
                                       int64_t batch, int64_t heads, int64_t queries, int64_t keys,
                                       int32_t block, sj_mask** mask);
SJ_API void sj_mask_destroy(sj_mask* mask);
/// For "attention" and "attention_backward".
SJ_API sj_arg sj_mask_arg(const sj_mask* mask);

/// As structjit::project_to_monarch. `residual` may be null.
SJ_API sj_status sj_project_to_monarch(const sj_tensor* matrix, const sj_tensor* w1,
                                       const sj_tensor* w2, double* residual);

// Settings and diagnostics

/// Changes the settings of streams that have none of their own. The names are those of
/// structjit::Settings. Switches are 0 or 1, `tune` is text, and `bundles` has colons between its
/// folders.
SJ_API sj_status sj_configure(const sj_arg* changes, size_t count);
/// Text in `value` lasts until this thread asks again.
SJ_API sj_status sj_setting(const char* name, sj_arg* value);

/// A count of structjit::Stats by its name, such as "compiles".
SJ_API sj_status sj_stat(const char* name, uint64_t* count);

typedef enum sj_log_level {
  SJ_LOG_DEBUG,
  SJ_LOG_INFO,
  SJ_LOG_WARNING,
  SJ_LOG_ERROR,
  SJ_LOG_OFF
} sj_log_level;

/// It gets one message at a time, on any thread, and must not call structjit.
typedef void (*sj_log_fn)(void* context, int32_t level, const char* message);

SJ_API sj_status sj_set_log_level(int32_t level);
/// With null, messages go to standard error.
SJ_API sj_status sj_set_log_callback(sj_log_fn callback, void* context);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)

#endif
