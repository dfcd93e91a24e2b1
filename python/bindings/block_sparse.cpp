// The sparse products. A pattern comes as its schedule and its summary, which a graph can hold.

#include <nanobind/stl/array.h>
#include <nanobind/stl/string_view.h>

#include <bit>

#include <structjit/spmm.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/sparse_names.hpp"

namespace structjit::python {
namespace {

void spmm(const Stream& stream, const Input& b, const Input& values, const Input* bias,
          const Output& c, const Input& schedule, Summary summary, const Input* block_rows,
          const Input* block_columns, bool transpose, std::string_view activation,
          std::string_view route, std::optional<bool> stream_k) {
  const detail::SpmmMode mode{transpose, named<Activation>("activation", activation, kActivations),
                              named<SparseRoute>("route", route, kRoutes),
                              !stream_k   ? StreamK::automatic
                              : *stream_k ? StreamK::on
                                          : StreamK::off};
  detail::spmm(
      stream, mode,
      {std::bit_cast<detail::PatternSummary>(summary), schedule, block_rows, block_columns}, values,
      b, c, bias);
}

void sampled_product(const Stream& stream, const Input& left, const Input& right,
                     const Output& values, const Input& schedule, Summary summary,
                     const Input* block_rows, const Input* block_columns) {
  detail::sampled_product(
      stream, {std::bit_cast<detail::PatternSummary>(summary), schedule, block_rows, block_columns},
      left, right, values);
}

}  // namespace

void bind_block_sparse(nb::module_& module) {
  define_call(module, "spmm", spmm);
  define_call(module, "sampled_product", sampled_product);
}

}  // namespace structjit::python
