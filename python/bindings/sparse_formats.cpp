// Patterns and conversions, in host memory. Values leave as bytes, since NumPy has no bfloat16.

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <bit>
#include <utility>

#include <structjit/sparse_formats.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

using detail::HostMatrix;
using detail::SparseGoal;
using Pair = std::array<std::int64_t, 2>;
using Counts = detail::NonzeroCounts;

using Summary = std::array<std::int64_t, sizeof(detail::PatternSummary) / sizeof(std::int64_t)>;

/// Each is in the order of its enumeration.
constexpr auto kRoutes = std::to_array<std::string_view>({"auto", "tiles", "rows"});
constexpr auto kOrders = std::to_array<std::string_view>({"row_major", "morton"});
constexpr auto kRealTypes =
    std::to_array<std::string_view>({"float32", "float64", "float16", "bfloat16"});

template <class Enum>
Enum named(std::string_view option, std::string_view name,
           std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  std::string message = std::string(option) + " is '" + std::string(name) + "', but must be one of";
  for (const std::string_view known : names) (message += " '").append(known) += '\'';
  throw Error(ErrorCode::invalid_argument, message);
}

template <class T>
using Flat = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Indices = Flat<const std::int64_t>;

template <class T>
std::span<T> span_of(const Flat<T>& array) {
  return {array.data(), array.size()};
}

template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::span<const T> values) {
  auto copy = std::make_unique<std::vector<T>>(values.begin(), values.end());
  T* data = copy->data();
  const nb::capsule owner(
      copy.release(), [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return {data, {values.size()}, owner};
}

auto to_numpy(const std::vector<std::int64_t>& indices) { return to_numpy(std::span(indices)); }

auto bytes_to_numpy(const void* data, std::size_t size) {
  return to_numpy(std::span(static_cast<const std::uint8_t*>(data), size));
}

/// `flat` has one axis, is contiguous, and is on the CPU.
ValueSpan values_of(const BorrowedArray& flat) {
  return {flat.view().dtype(), flat.view().data(), flat.view().shape()[0]};
}

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

DeviceKind kind_of(bool is_gpu) { return is_gpu ? DeviceKind::cuda : DeviceKind::cpu; }

SparsePattern make_pattern(Pair shape, int tile, const Flat<const std::int32_t>& block_rows,
                           const Flat<const std::int32_t>& block_columns,
                           std::optional<Counts> counts) {
  return detail::host_pattern(Dims(shape), tile, span_of(block_rows), span_of(block_columns),
                              counts);
}

void bind_pattern(nb::module_& module) {
  using Self = const SparsePattern&;
  nb::class_<SparsePattern>(module, "SparsePattern")
      .def_static("make", make_pattern, nb::arg("shape"), nb::arg("tile"), nb::arg("block_rows"),
                  nb::arg("block_columns"), nb::arg("counts").none())
      .def("block_rows", [](Self self) { return to_numpy(self.block_rows()); })
      .def("block_columns", [](Self self) { return to_numpy(self.block_columns()); })
      .def("summary", [](Self self) { return std::bit_cast<Summary>(detail::summary_of(self)); })
      .def("counts",
           [](Self self) {
             const detail::PatternSummary& summary = detail::summary_of(self);
             return Counts{summary.nonzeros, summary.sides[0].most_nonzeros,
                           summary.sides[1].most_nonzeros};
           })
      .def("schedule", [](Self self) {
        const sj_tensor& words = static_cast<const sj_arg*>(detail::arg_of(self).c.pointer)->tensor;
        return to_numpy(std::span(static_cast<const std::int32_t*>(words.data), *words.shape));
      });
}

void bind_report(nb::module_& module) {
  nb::class_<SparseReport>(module, "SparseReport", "What BlockSparse.report gives. Print it.")
      .def_ro("tile", &SparseReport::tile)
      .def_ro("tiles", &SparseReport::tiles)
      .def_ro("nonzeros", &SparseReport::nonzeros)
      .def_ro("density", &SparseReport::density)
      .def_ro("fill", &SparseReport::fill)
      .def_ro("empty_block_rows", &SparseReport::empty_block_rows)
      .def_ro("longest_block_row", &SparseReport::longest_block_row)
      .def_ro("imbalance", &SparseReport::imbalance)
      .def_prop_ro(
          "route",
          [](const SparseReport& self) { return kRoutes.at(static_cast<std::size_t>(self.route)); })
      .def_ro("suggested_tile", &SparseReport::suggested_tile)
      .def("__repr__", [](const SparseReport& self) { return to_string(self); });
}

SparseGoal make_goal(std::string_view dtype, bool for_gpu, int tile, std::string_view order) {
  return {named<DType>("dtype", dtype, kRealTypes),
          kind_of(for_gpu),
          {tile, named<TileOrder>("order", order, kOrders)}};
}

HostMatrix from_tiles(const SparsePattern& pattern, nb::handle values) {
  return {pattern, values_of(BorrowedArray(values))};
}

HostMatrix from_dense(nb::handle dense, double threshold, double keep, const SparseGoal& goal) {
  const BorrowedArray array(dense);
  return without_gil([&] { return HostMatrix::from_dense(array.view(), threshold, keep, goal); });
}

HostMatrix from_coo(Pair shape, const Indices& rows, const Indices& columns, nb::handle values,
                    const SparseGoal& goal) {
  const BorrowedArray array(values);
  return without_gil([&] {
    return HostMatrix::from_coo(Dims(shape), span_of(rows), span_of(columns), values_of(array),
                                goal);
  });
}

HostMatrix from_bsr(Pair shape, Pair block_shape, const Indices& row_pointers,
                    const Indices& columns, nb::handle values, const SparseGoal& goal) {
  const BorrowedArray array(values);
  return without_gil([&] {
    return HostMatrix::from_bsr(Dims(shape), Dims(block_shape), span_of(row_pointers),
                                span_of(columns), values_of(array), goal);
  });
}

auto value_bytes(const HostMatrix& matrix) {
  const ValueSpan values = matrix.values();
  return bytes_to_numpy(values.data(), values.size() * (values.dtype() == DType::f32 ? 4 : 2));
}

auto to_coo(const HostMatrix& matrix) {
  const Coo<std::byte> coo = without_gil([&] { return matrix.to_coo(); });
  return std::tuple(to_numpy(coo.rows), to_numpy(coo.columns),
                    bytes_to_numpy(coo.values.data(), coo.values.size()));
}

auto to_bsr(const HostMatrix& matrix, Pair block_shape) {
  const Bsr<std::byte> bsr = without_gil([&] { return matrix.to_bsr(Dims(block_shape)); });
  return std::tuple(to_numpy(bsr.row_pointers), to_numpy(bsr.columns),
                    bytes_to_numpy(bsr.values.data(), bsr.values.size()));
}

void bind_matrix(nb::module_& module) {
  using Self = const HostMatrix&;
  nb::class_<SparseGoal>(module, "SparseGoal").def_static("make", make_goal);
  nb::class_<HostMatrix>(module, "HostMatrix")
      .def_static("from_tiles", from_tiles)
      .def_static("from_dense", from_dense)
      .def_static("from_coo", from_coo)
      .def_static("from_bsr", from_bsr)
      .def_static("from_matrix_market", HostMatrix::from_matrix_market, ReleasesGil())
      .def_static("load", HostMatrix::load, ReleasesGil())
      .def("pattern", [](Self self) { return self.pattern(); })
      .def("dtype",
           [](Self self) { return kRealTypes.at(static_cast<std::size_t>(self.values().dtype())); })
      .def("value_bytes", value_bytes)
      .def(
          "astype",
          [](Self self, std::string_view dtype) {
            return self.as(named<DType>("dtype", dtype, kRealTypes));
          },
          ReleasesGil())
      .def("write_dense",
           [](Self self, const Flat<std::uint8_t>& zeros) {
             without_gil([&] { self.write_dense(zeros.data()); });
           })
      .def("to_coo", to_coo)
      .def("to_bsr", to_bsr)
      .def("save", &HostMatrix::save, ReleasesGil())
      .def("save_matrix_market", &HostMatrix::save_matrix_market, ReleasesGil())
      .def(
          "report", [](Self self, bool for_gpu) { return self.report(kind_of(for_gpu)); },
          ReleasesGil());
}

}  // namespace

void bind_sparse_formats(nb::module_& module) {
  bind_pattern(module);
  bind_report(module);
  bind_matrix(module);
}

}  // namespace structjit::python
