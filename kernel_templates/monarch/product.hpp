#pragma once

#include "kit/numbers.hpp"
#include "monarch/arguments.hpp"

namespace structjit::kernels {

/// Adds any bias to one sum of a job, and writes it to the result or to the job's part.
template <class Data>
void write_sum(const ProductJobs& jobs, ProductJobs::Place place, i64 row, i64 column,
               Wide<Data> sum) {
  const Matrices& result = jobs.product.result;
  const Matrices& bias = jobs.product.bias;
  if (bias.data != nullptr && place.part == 0)
    sum = sum + read_element<Data>(bias.data, bias.offset(place.matrix, row, column), false);
  const bool is_partial = jobs.partials.data != nullptr;
  const Matrices& to = is_partial ? jobs.partials : result;
  write_element<Data>(to.data, to.offset(place.part * result.count + place.matrix, row, column),
                      is_partial, sum);
}

}  // namespace structjit::kernels
