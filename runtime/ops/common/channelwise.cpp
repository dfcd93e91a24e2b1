#include "runtime/ops/common/channelwise.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/text.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit::ops::channelwise {
namespace {

void check_offsets(const Sequences& sequences) {
  std::int64_t previous = 0;
  for (std::int64_t i = 0; i <= sequences.count; ++i) {
    const std::int64_t offset = sequences.offsets[i * sequences.offset_stride];
    if (offset < previous || offset > sequences.length) {
      fail(ErrorCode::invalid_argument, "offsets[", i, "] is ", offset, ", but must be from ",
           previous, " to the length, ", std::int64_t{sequences.length});
    }
    previous = offset;
  }
}

void check_slots(const Sequences& sequences) {
  std::vector<int> used;
  for (std::int64_t i = 0; i < sequences.count; ++i) {
    const int slot = sequences.slots[i * sequences.slot_stride];
    if (slot >= sequences.capacity) {
      fail(ErrorCode::invalid_argument, "slots[", i, "] is ", slot, ", but state has only ",
           std::int64_t{sequences.capacity}, " slots");
    }
    if (slot >= 0) used.push_back(slot);
  }
  std::ranges::sort(used);
  if (const auto repeated = std::ranges::adjacent_find(used); repeated != used.end())
    fail(ErrorCode::invalid_argument, "slots has ", *repeated, " twice, but each must differ");
}

}  // namespace

void check_rank(const Argument& tensor, int least, int most, std::string_view axes) {
  if (tensor.rank() >= least && tensor.rank() <= most) return;
  fail(ErrorCode::invalid_argument, tensor.name, " has shape ", *tensor.shape, ", but needs ",
       axes);
}

Operand operand_of(const Argument& tensor) {
  Operand operand{{const_cast<void*>(tensor.data), {}}, tensor.dtype == DType::f32};
  if (tensor) std::ranges::copy(*tensor.strides, operand.strides);
  return operand;
}

Operand with_axis(Operand operand, int axis) {
  std::shift_right(operand.strides + axis, std::end(operand.strides), 1);
  operand.strides[axis] = 0;
  return operand;
}

Operand dense_operand(const void* data, DType dtype, const Dims& inner) {
  Operand operand{{const_cast<void*>(data), {element_count(inner)}}, dtype == DType::f32};
  std::ranges::copy(contiguous_strides(inner), operand.strides + 1);
  return operand;
}

Operand dense_data(const void* data, DType dtype, std::int64_t length, std::int64_t channels,
                   bool time_last) {
  if (!time_last) return dense_operand(data, dtype, {length, channels});
  Operand operand = dense_operand(data, dtype, {channels, length});
  std::swap(operand.strides[1], operand.strides[2]);
  return operand;
}

void check_offsets_shape(const Argument& offsets) {
  if (!offsets || (offsets.rank() == 1 && offsets.extent(0) >= 2)) return;
  fail(ErrorCode::invalid_argument, "offsets has shape ", *offsets.shape,
       ", but needs [sequences + 1], for one sequence or more");
}

Sequences sequences_of(const Argument& data, const Argument& offsets) {
  Sequences sequences{};
  sequences.count = sequences.rows = data.extent(0);
  sequences.length = data.extent(1);
  if (!offsets) return sequences;
  check_offsets_shape(offsets);
  if (sequences.rows != 1) {
    fail(ErrorCode::invalid_argument, data.name, " has shape ", *data.shape,
         ", but with offsets its batch must be 1");
  }
  sequences.count = offsets.extent(0) - 1;
  sequences.offsets = static_cast<const int*>(offsets.data);
  sequences.offset_stride = (*offsets.strides)[0];
  return sequences;
}

Sequences steps_of(const Argument& data, std::int64_t length, const Argument& pool,
                   const Argument& slots) {
  Sequences sequences{};
  sequences.count = sequences.rows = data.extent(0);
  sequences.length = length;
  sequences.capacity = pool.extent(0);
  if (!slots) {
    check_shape(pool, with_extent(pool, 0, sequences.count),
                "a state for each row of the batch, as there are no slots");
    return sequences;
  }
  check_shape(slots, {sequences.count}, "one for each row of the batch");
  sequences.slots = static_cast<const int*>(slots.data);
  sequences.slot_stride = (*slots.strides)[0];
  return sequences;
}

Pieces pieces_of(const Sequences& all, std::int64_t length, std::int64_t fewest) {
  const std::int64_t in_row = std::max(ceil_div(all.length, length), fewest);
  const std::int64_t slots =
      all.offsets != nullptr ? all.length / length + all.count : all.count * in_row;
  if (slots > std::numeric_limits<int>::max())
    fail(ErrorCode::invalid_argument, "the batch has ", slots, " chunks, too many for one call");
  return {length, static_cast<kernels::u32>(in_row), static_cast<kernels::u32>(slots)};
}

void check_indices(const Launcher& launcher, const Sequences& sequences) {
  // A call that is only prepared reads no tensor.
  if (launcher.device().kind != DeviceKind::cpu || launcher.is_rehearsal()) return;
  if (sequences.offsets != nullptr) check_offsets(sequences);
  if (sequences.slots != nullptr) check_slots(sequences);
}

Problem fallback_clearing(const Problem& bucket, std::string_view flag) {
  Problem next = usual_fallback(bucket);
  if (next != bucket) return next;
  const std::span<const Field> fields = bucket.operation->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].name == flag) next.values[i] = 0;
  }
  return next;
}

}  // namespace structjit::ops::channelwise
