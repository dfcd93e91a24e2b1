// Streams, buffers, sparse patterns and block masks.

#include <structjit/block_mask.hpp>
#include <structjit/monarch.hpp>
#include <structjit/sparse_pattern.hpp>

#include "c_api/status.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

using namespace structjit;
using namespace structjit::c_api;

struct sj_buffer {
  std::shared_ptr<void> memory;
  TensorView<void> view;
};

struct sj_pattern {
  SparsePattern pattern;
};

struct sj_mask {
  BlockMask mask;
  std::array<detail::Arg, 3> args = mask.args();
};

namespace {

/// What a null handle gives. A call refuses it.
sj_arg null_group(const char* name) { return {name, SJ_GROUP, 1, 0, nullptr, {}}; }

TensorView<void> view_of(const sj_tensor* tensor, std::string_view name) {
  Dims shape;
  Dims strides;
  read_dims(name, given(tensor, name), shape, strides);
  return {device_of(tensor->device), static_cast<DType>(tensor->dtype),
          const_cast<void*>(tensor->data), shape, strides};
}

template <class T>
TensorView<const T> typed_view(const sj_tensor* tensor, std::string_view name) {
  const TensorView<void> view = view_of(tensor, name);
  check_dtype({name, &view}, dtype_of<T>);
  return {view.device(), static_cast<const T*>(view.data()), view.shape(), view.strides()};
}

UserFunction copy_of_function(std::span<const sj_arg> parts) {
  if (parts.empty() || parts[0].kind != SJ_TEXT || parts[0].pointer == nullptr)
    fail(ErrorCode::invalid_type, "mask_mod must start with its code, as text");
  std::vector<Capture> captures;
  for (const sj_arg& part : parts.subspan(1)) {
    if (part.kind == SJ_ABSENT) continue;
    const char* name = &given(part.name, "a capture's name");
    if (part.kind == SJ_TENSOR) {
      captures.emplace_back(name, view_of(&part.tensor, name));
    } else if (part.kind == SJ_INTEGER) {
      captures.emplace_back(name, part.integer);
    } else if (part.kind == SJ_REAL) {
      captures.emplace_back(name, part.real);
    } else {
      fail(ErrorCode::invalid_type, "the capture ", excerpt(name),
           " of mask_mod must be a tensor, an integer or a real");
    }
  }
  return UserFunction(static_cast<const char*>(parts[0].pointer), std::move(captures));
}

/// Gives the caller what `make` returns.
template <class Handle, class Make>
sj_status hand_over(Handle** result, const Make& make) {
  return guarded([&] {
    Handle*& place = given(result, "the place for the result");
    if constexpr (std::is_same_v<Handle, sj_stream>) {
      place = reinterpret_cast<sj_stream*>(new Stream(make()));
    } else {
      place = new Handle{make()};
    }
  });
}

class CallbackAllocator final : public Allocator {
 public:
  CallbackAllocator(sj_allocate_fn take, sj_deallocate_fn release, void* context)
      : allocate_(&given(take, "allocate")),
        deallocate_(&given(release, "deallocate")),
        context_(context) {}

  void* allocate(std::size_t bytes, const Stream& /*stream*/) override {
    return allocate_(context_, bytes);
  }
  void deallocate(void* data, std::size_t bytes, const Stream& /*stream*/) noexcept override {
    deallocate_(context_, data, bytes);
  }

 private:
  sj_allocate_fn allocate_;
  sj_deallocate_fn deallocate_;
  void* context_;
};

}  // namespace

sj_status sj_best_device(sj_device* device) {
  return guarded([&] { given(device, "device") = detail::c_device(best_device()); });
}

sj_status sj_stream_borrow(sj_device device, void* native_handle, sj_stream** stream) {
  return hand_over(stream, [&] { return Stream(device_of(device), native_handle); });
}

sj_status sj_stream_create(sj_device device, sj_stream** stream) {
  return hand_over(stream, [&] { return Stream::create(device_of(device)); });
}

void sj_stream_destroy(sj_stream* stream) { delete reinterpret_cast<Stream*>(stream); }

sj_status sj_stream_native_handle(const sj_stream* stream, void** native_handle) {
  return guarded(
      [&] { given(native_handle, "native_handle") = stream_of(stream).native_handle(); });
}

sj_status sj_stream_synchronize(const sj_stream* stream) {
  return guarded([&] { stream_of(stream).synchronize(); });
}

sj_status sj_stream_with_settings(const sj_stream* stream, const sj_arg* changes, size_t count,
                                  sj_stream** result) {
  return hand_over(result, [&] {
    const StreamState& state = StreamState::of(stream_of(stream));
    Settings own = state.session().settings();
    own.num_threads = state.queue().num_threads;
    return stream_of(stream).with_settings(changed(own, changes, count));
  });
}

sj_status sj_stream_with_allocator(const sj_stream* stream, sj_allocate_fn allocate,
                                   sj_deallocate_fn deallocate, void* context, sj_stream** result) {
  return hand_over(result, [&] {
    return stream_of(stream).with_allocator(
        std::make_shared<CallbackAllocator>(allocate, deallocate, context));
  });
}

sj_status sj_stream_with_parallel_for(const sj_stream* stream, sj_parallel_for_fn parallel_for,
                                      void* context, sj_stream** result) {
  using Body = std::function<void(std::int64_t, std::int64_t)>;
  return hand_over(result, [&] {
    return stream_of(stream).with_parallel_for([run = &given(parallel_for, "parallel_for"),
                                                context](std::int64_t count, const Body& body) {
      const auto step = [](void* work, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(work))(begin, end);
      };
      run(context, count, step, const_cast<Body*>(&body));
    });
  });
}

sj_status sj_buffer_create(sj_device device, int32_t dtype, int32_t rank, const int64_t* shape,
                           sj_buffer** buffer) {
  return hand_over(buffer, [&] {
    const sj_tensor wanted{nullptr, device, dtype, rank, shape, nullptr};
    const TensorView<void> like = view_of(&wanted, "the buffer");
    const std::shared_ptr<void> memory =
        detail::allocate(like.device(), like.dtype(), like.shape());
    return sj_buffer{memory,
                     {like.device(), like.dtype(), memory.get(), like.shape(), like.strides()}};
  });
}

void sj_buffer_destroy(sj_buffer* buffer) { delete buffer; }

sj_tensor sj_buffer_tensor(const sj_buffer* buffer) {
  return buffer != nullptr ? detail::Arg("", buffer->view).c.tensor : sj_tensor();
}

sj_status sj_buffer_upload(const sj_stream* stream, sj_buffer* buffer, const void* values,
                           size_t count) {
  return guarded([&] {
    given(static_cast<const char*>(values), count, "values");
    detail::upload(stream_of(stream), values, count, given(buffer, "buffer").view);
  });
}

sj_status sj_buffer_download(const sj_stream* stream, const sj_buffer* buffer, void* values,
                             size_t count) {
  return guarded([&] {
    given(static_cast<const char*>(values), count, "values");
    detail::download(stream_of(stream), given(buffer, "buffer").view, values, count);
  });
}

sj_status sj_pattern_create(const sj_stream* stream, int64_t rows, int64_t columns, int32_t tile,
                            const int32_t* block_rows, const int32_t* block_columns, size_t tiles,
                            sj_pattern** pattern) {
  return hand_over(pattern, [&] {
    return SparsePattern(stream_of(stream), {rows, columns}, tile,
                         given(block_rows, tiles, "block_rows"),
                         given(block_columns, tiles, "block_columns"));
  });
}

void sj_pattern_destroy(sj_pattern* pattern) { delete pattern; }

sj_arg sj_pattern_arg(const sj_pattern* pattern) {
  return pattern != nullptr ? detail::arg_of(pattern->pattern).c : null_group("the pattern");
}

sj_status sj_mask_local(const sj_stream* stream, int64_t length, int64_t window_size, int32_t block,
                        sj_mask** mask) {
  return hand_over(mask,
                   [&] { return BlockMask::local(stream_of(stream), length, window_size, block); });
}

sj_status sj_mask_causal_local(const sj_stream* stream, int64_t length, int64_t window_size,
                               int32_t block, sj_mask** mask) {
  return hand_over(
      mask, [&] { return BlockMask::causal_local(stream_of(stream), length, window_size, block); });
}

sj_status sj_mask_local_global(const sj_stream* stream, int64_t length, int64_t window_size,
                               int64_t global_tokens, int32_t block, sj_mask** mask) {
  return hand_over(mask, [&] {
    return BlockMask::local_global(stream_of(stream), length, window_size, global_tokens, block);
  });
}

sj_status sj_mask_strided(const sj_stream* stream, int64_t length, int64_t stride, int32_t block,
                          sj_mask** mask) {
  return hand_over(mask,
                   [&] { return BlockMask::strided(stream_of(stream), length, stride, block); });
}

sj_status sj_mask_random(const sj_stream* stream, int64_t length, double sparsity, uint64_t seed,
                         int32_t block, sj_mask** mask) {
  return hand_over(
      mask, [&] { return BlockMask::random(stream_of(stream), length, sparsity, seed, block); });
}

sj_status sj_mask_from_blocks(const sj_stream* stream, const sj_tensor* keep, int32_t block,
                              sj_mask** mask) {
  return hand_over(mask, [&] {
    return BlockMask::from_blocks(stream_of(stream), typed_view<bool>(keep, "keep"), block);
  });
}

sj_status sj_mask_from_lists(const sj_stream* stream, const sj_tensor* counts,
                             const sj_tensor* indices, const sj_tensor* full_counts,
                             const sj_tensor* full_indices, int64_t key_blocks, int32_t block,
                             sj_mask** mask) {
  return hand_over(mask, [&] {
    const auto view = typed_view<std::int32_t>;
    std::optional<KeyBlockLists> full;
    if (full_counts != nullptr || full_indices != nullptr)
      full = {view(full_counts, "full_counts"), view(full_indices, "full_indices")};
    return BlockMask::from_lists(stream_of(stream),
                                 {view(counts, "counts"), view(indices, "indices")}, full,
                                 key_blocks, block);
  });
}

sj_status sj_mask_from_function(const sj_stream* stream, const sj_arg* parts, size_t count,
                                int64_t batch, int64_t heads, int64_t queries, int64_t keys,
                                int32_t block, sj_mask** mask) {
  return hand_over(mask, [&] {
    return BlockMask::from_function(stream_of(stream),
                                    copy_of_function(given(parts, count, "parts")), batch, heads,
                                    queries, keys, block);
  });
}

void sj_mask_destroy(sj_mask* mask) { delete mask; }

sj_arg sj_mask_arg(const sj_mask* mask) {
  return mask != nullptr ? detail::Arg::group(mask->args).c : null_group("the mask");
}

sj_status sj_project_to_monarch(const sj_tensor* matrix, const sj_tensor* w1, const sj_tensor* w2,
                                double* residual) {
  return guarded([&] {
    const double found =
        detail::project_to_monarch(view_of(matrix, "matrix"), view_of(w1, "w1"), view_of(w2, "w2"));
    if (residual != nullptr) *residual = found;
  });
}
