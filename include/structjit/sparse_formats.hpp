#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <structjit/export.hpp>
#include <structjit/sparse_pattern.hpp>

// What a block-sparse matrix is made from and turned into, in host memory.
namespace structjit {

/// Borrows a vector, an array or a span of 32-bit or 64-bit indices.
class IndexSpan {
 public:
  template <std::ranges::contiguous_range Range, class Index = std::ranges::range_value_t<Range>>
    requires std::is_same_v<Index, std::int32_t> || std::is_same_v<Index, std::int64_t>
  IndexSpan(const Range& indices)
      : data_(std::ranges::data(indices)),
        size_(std::ranges::ssize(indices)),
        is_wide_(std::is_same_v<Index, std::int64_t>) {}

  [[nodiscard]] std::int64_t size() const { return size_; }
  std::int64_t operator[](std::int64_t position) const {
    return is_wide_ ? static_cast<const std::int64_t*>(data_)[position]
                    : static_cast<const std::int32_t*>(data_)[position];
  }

 private:
  const void* data_;
  std::int64_t size_;
  bool is_wide_;
};

/// Borrows a vector, an array or a span of float, double, f16 or bf16.
class ValueSpan {
 public:
  template <std::ranges::contiguous_range Range, Element T = std::ranges::range_value_t<Range>>
  ValueSpan(const Range& values)
      : ValueSpan(dtype_of<T>, std::ranges::data(values), std::ranges::ssize(values)) {}
  ValueSpan(DType dtype, const void* data, std::int64_t size)
      : dtype_(dtype), data_(data), size_(size) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const void* data() const { return data_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  DType dtype_;
  const void* data_;
  std::int64_t size_;
};

/// Sorted by row, and then by column.
template <class T>
struct Coo {
  std::vector<std::int64_t> rows{};
  std::vector<std::int64_t> columns{};
  std::vector<T> values{};
};

/// Sorted likewise, with each block row-major. CSR is this with blocks of 1 by 1.
template <class T>
struct Bsr {
  std::vector<std::int64_t> row_pointers{};
  std::vector<std::int64_t> columns{};
  std::vector<T> values{};
};

struct SparseReport {
  int tile;
  std::int64_t tiles;
  std::int64_t nonzeros;
  double density;  ///< The share of the grid's tiles that is stored.
  double fill;     ///< The share of the stored values that is not zero.
  std::int64_t empty_block_rows;
  std::int64_t longest_block_row;  ///< In tiles.
  double imbalance;                ///< The longest block row over the mean of those with tiles.
  SparseRoute route;               ///< What products take unless they are told otherwise.
  int suggested_tile;              ///< What kAutomaticTile would choose.
};

/// A few lines for people to read.
STRUCTJIT_API std::string to_string(const SparseReport& report);

namespace detail {

/// The matrix that a conversion is to make.
struct SparseGoal {
  DType dtype;
  DeviceKind device;
  TilingOptions tiling;
};

/// BlockSparse without its type, in host memory. Its functions are described there.
class STRUCTJIT_API HostMatrix {
 public:
  /// Copies the values.
  HostMatrix(const SparsePattern& pattern, ValueSpan values);

  static HostMatrix from_dense(const TensorView<const void>& dense, double threshold, double keep,
                               const SparseGoal& goal);
  static HostMatrix from_coo(const Dims& shape, IndexSpan rows, IndexSpan columns, ValueSpan values,
                             const SparseGoal& goal);
  static HostMatrix from_bsr(const Dims& shape, const Dims& block_shape, IndexSpan row_pointers,
                             IndexSpan columns, ValueSpan values, const SparseGoal& goal);
  static HostMatrix from_matrix_market(const std::filesystem::path& path, const SparseGoal& goal);
  static HostMatrix load(const std::filesystem::path& path);

  [[nodiscard]] const SparsePattern& pattern() const { return pattern_; }
  [[nodiscard]] ValueSpan values() const;

  [[nodiscard]] HostMatrix as(DType dtype) const;
  /// `zeros` is the row-major matrix, of this type.
  void write_dense(void* zeros) const;
  [[nodiscard]] Coo<std::byte> to_coo() const;
  [[nodiscard]] Bsr<std::byte> to_bsr(const Dims& block_shape) const;
  void save(const std::filesystem::path& path) const;
  void save_matrix_market(const std::filesystem::path& path) const;
  [[nodiscard]] SparseReport report(DeviceKind device) const;

 private:
  struct Contents;
  HostMatrix(const SparsePattern& pattern, Contents contents);
  explicit HostMatrix(Contents contents);

  SparsePattern pattern_;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace detail
}  // namespace structjit
