#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <structjit/buffer.hpp>
#include <structjit/sparse_formats.hpp>
#include <structjit/sparse_pattern.hpp>
#include <structjit/spmm.hpp>
#include <structjit/user_function.hpp>

namespace structjit {

template <class T>
concept TileElement = std::is_same_v<T, float> || std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

/// A pattern and the values of its tiles, on one device. It must outlive the queued work that uses
/// it. Conversions read and write host memory, and have finished when they return. They add up the
/// entries of one position in double, round once, and refuse a value that overflows T.
template <TileElement T>
class BlockSparse {
 public:
  /// `values` is [tiles, tile, tile], in host memory.
  BlockSparse(const Stream& stream, const SparsePattern& pattern, std::span<const T> values)
      : pattern_(pattern.to(stream)), values_(stream, pattern.values_shape(), values) {}

  /// `dense` is in host memory, with any real type and any strides.
  template <class Real>
  static BlockSparse from_dense(const Stream& stream, const TensorView<Real>& dense,
                                const PruningOptions& options = {}) {
    return {stream, Host::from_dense(dense.untyped(), options.threshold, options.keep,
                                     goal(stream, TilingOptions{options.tile, options.order}))};
  }

  /// In these four, entries may come in any order, and a tile is stored if it has one, even a zero.
  static BlockSparse from_coo(const Stream& stream, const Dims& shape, IndexSpan rows,
                              IndexSpan columns, ValueSpan values,
                              const TilingOptions& options = {}) {
    return {stream, Host::from_coo(shape, rows, columns, values, goal(stream, options))};
  }
  static BlockSparse from_csr(const Stream& stream, const Dims& shape, IndexSpan row_pointers,
                              IndexSpan columns, ValueSpan values,
                              const TilingOptions& options = {}) {
    return from_bsr(stream, shape, {1, 1}, row_pointers, columns, values, options);
  }
  /// `block_shape` divides `shape`, and need not be that of a tile.
  static BlockSparse from_bsr(const Stream& stream, const Dims& shape, const Dims& block_shape,
                              IndexSpan row_pointers, IndexSpan columns, ValueSpan values,
                              const TilingOptions& options = {}) {
    return {stream, Host::from_bsr(shape, block_shape, row_pointers, columns, values,
                                   goal(stream, options))};
  }
  static BlockSparse from_matrix_market(const Stream& stream, const std::filesystem::path& path,
                                        const TilingOptions& options = {}) {
    return {stream, Host::from_matrix_market(path, goal(stream, options))};
  }

  /// Reads what `save` wrote. Values of another type are converted.
  static BlockSparse load(const Stream& stream, const std::filesystem::path& path) {
    return {stream, Host::load(path).as(dtype_of<T>)};
  }

  [[nodiscard]] const SparsePattern& pattern() const { return pattern_; }
  [[nodiscard]] Dims shape() const { return pattern_.shape(); }
  [[nodiscard]] Device device() const { return pattern_.device(); }

  /// They may be changed in place. Padding past the edges has no effect, so long as it is finite.
  [[nodiscard]] TensorView<T> values() { return values_.view(); }
  [[nodiscard]] TensorView<const T> values() const { return values_.view(); }

  // Below, `stream` is on the matrix's device, and the values are read after its queued work.

  /// A copy on the device of `destination`.
  [[nodiscard]] BlockSparse to(const Stream& stream, const Stream& destination) const {
    return {destination, pattern_, values_.download(stream)};
  }
  template <TileElement Other>
  [[nodiscard]] BlockSparse<Other> as(const Stream& stream) const {
    return {stream, on_host(stream).as(dtype_of<Other>)};
  }

  /// Row-major.
  [[nodiscard]] std::vector<T> to_dense(const Stream& stream) const {
    std::vector<T> dense(static_cast<std::size_t>(shape()[0] * shape()[1]));
    on_host(stream).write_dense(dense.data());
    return dense;
  }

  /// These three leave out blocks of zeros, unless their blocks are the very tiles.
  [[nodiscard]] Coo<T> to_coo(const Stream& stream) const {
    Coo<std::byte> coo = on_host(stream).to_coo();
    return {std::move(coo.rows), std::move(coo.columns), typed(coo.values)};
  }
  [[nodiscard]] Bsr<T> to_csr(const Stream& stream) const { return to_bsr(stream, {1, 1}); }
  [[nodiscard]] Bsr<T> to_bsr(const Stream& stream, const Dims& block_shape) const {
    Bsr<std::byte> bsr = on_host(stream).to_bsr(block_shape);
    return {std::move(bsr.row_pointers), std::move(bsr.columns), typed(bsr.values)};
  }

  /// Both replace the file in one step, or leave it as it was.
  void save(const Stream& stream, const std::filesystem::path& path) const {
    on_host(stream).save(path);
  }
  void save_matrix_market(const Stream& stream, const std::filesystem::path& path) const {
    on_host(stream).save_matrix_market(path);
  }

  [[nodiscard]] SparseReport report(const Stream& stream) const {
    return on_host(stream).report(device().kind);
  }

 private:
  template <TileElement>
  friend class BlockSparse;
  using Host = detail::HostMatrix;

  BlockSparse(const Stream& stream, const Host& host)
      : BlockSparse(stream, host.pattern(),
                    {static_cast<const T*>(host.values().data()),
                     static_cast<std::size_t>(host.values().size())}) {}

  static detail::SparseGoal goal(const Stream& stream, const TilingOptions& options) {
    return {dtype_of<T>, stream.device().kind, options};
  }

  static std::vector<T> typed(const std::vector<std::byte>& bytes) {
    std::vector<T> values(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
    return values;
  }

  [[nodiscard]] Host on_host(const Stream& stream) const {
    return {pattern_, values_.download(stream)};
  }

  SparsePattern pattern_;
  Buffer<T> values_;
};

/// `Bias` is the type of the data, or float.
template <class Bias>
struct SpmmOptions {
  /// Multiplies by the transpose of the sparse matrix. Dense operands are transposed by strides.
  bool transpose = false;
  /// It broadcasts to the result: [rows, 1] has a value for each row, and [n] for each column.
  std::optional<TensorView<const Bias>> bias{};
  Activation activation = Activation::none;
  SparseRoute route = SparseRoute::automatic;
  StreamK stream_k = StreamK::automatic;
  /// Gives each element of the result, after the activation. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

/// c = activation(A b + bias), summed in float, where A has this pattern and these values.
/// `b` is [columns, n] and `c` is [rows, n], with any strides. `values` is contiguous.
template <TileElement T, detail::Holds<T> Values, detail::Holds<T> B,
          detail::HoldsOrWidens<T> Bias = T>
void spmm(const Stream& stream, const SparsePattern& pattern, const TensorView<Values>& values,
          const TensorView<B>& b, const TensorView<T>& c, const SpmmOptions<Bias>& options = {}) {
  detail::call(stream, "spmm",
               {{"b", b},
                {"values", values},
                {"bias", options.bias},
                detail::arg_of(pattern),
                detail::arg_of("epilogue", options.epilogue),
                {"c", c},
                {"transpose", options.transpose},
                {"activation", options.activation},
                {"route", options.route},
                {"stream_k", options.stream_k}});
}

template <TileElement T, detail::Holds<T> B, detail::HoldsOrWidens<T> Bias = T>
void spmm(const Stream& stream, const BlockSparse<T>& a, const TensorView<B>& b,
          const TensorView<T>& c, const SpmmOptions<Bias>& options = {}) {
  spmm(stream, a.pattern(), a.values(), b, c, options);
}

/// `spmm` for vectors: `x` is [columns], and `y` and the bias are [rows].
template <TileElement T, detail::Holds<T> Values, detail::Holds<T> X,
          detail::HoldsOrWidens<T> Bias = T>
void spmv(const Stream& stream, const SparsePattern& pattern, const TensorView<Values>& values,
          const TensorView<X>& x, const TensorView<T>& y, const SpmmOptions<Bias>& options = {}) {
  spmm(stream, pattern, values, x, y, options);
}

template <TileElement T, detail::Holds<T> X, detail::HoldsOrWidens<T> Bias = T>
void spmv(const Stream& stream, const BlockSparse<T>& a, const TensorView<X>& x,
          const TensorView<T>& y, const SpmmOptions<Bias>& options = {}) {
  spmm(stream, a, x, y, options);
}

/// `values` gets the pattern's tiles of left right^T, with zeros in their padding. `left` is
/// [rows, n] and `right` is [columns, n], or both are vectors. With the gradient of `spmm`'s c as
/// `left`, and its b as `right`, this is the gradient of the values.
template <TileElement T, detail::Holds<T> Left, detail::Holds<T> Right>
void sampled_product(const Stream& stream, const SparsePattern& pattern,
                     const TensorView<Left>& left, const TensorView<Right>& right,
                     const TensorView<T>& values) {
  detail::call(stream, "sampled_product",
               {{"left", left}, {"right", right}, detail::arg_of(pattern), {"values", values}});
}

}  // namespace structjit
