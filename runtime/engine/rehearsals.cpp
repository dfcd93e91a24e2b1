#include "runtime/engine/rehearsals.hpp"

#include <algorithm>
#include <bit>

namespace structjit {
namespace {

/// It has no destructor, so calls still work while a thread exits.
struct Recent {
  struct Entry {
    std::size_t scratch_bytes;
    std::size_t size;
    std::array<std::int64_t, RehearsalKey::kMostWords> words;
  };

  std::array<Entry, 8> entries;
  std::size_t next;
};
thread_local Recent recent;

}  // namespace

RehearsalKey::RehearsalKey(const Call& call, const Launcher::Call& where) {
  constexpr std::int64_t kLargestAlignment = 64;  // That any Plan or Problem asks about.
  std::size_t size = 0;
  const auto add = [&](std::int64_t word) { words_[size++ % kMostWords] = word; };
  add(std::bit_cast<std::int64_t>(&call.function()));
  add(std::bit_cast<std::int64_t>(where.session));
  add(static_cast<std::int64_t>(where.device.kind));
  add(where.device.index);
  add(where.threads);
  const std::span slots(call.function().slots);
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (!call.has(slot)) continue;
    add(static_cast<std::int64_t>(slot));
    if (slots[slot].parameter.type == Parameter::Type::tensor) {
      const Argument& tensor = call.tensor(slot);
      add(static_cast<std::int64_t>(tensor.dtype));
      add(std::bit_cast<std::int64_t>(tensor.data) & (kLargestAlignment - 1));
      add(tensor.rank());
      std::ranges::for_each(*tensor.shape, add);
      std::ranges::for_each(*tensor.strides, add);
    } else if (slots[slot].parameter.type == Parameter::Type::function) {
      size += kMostWords;  // No key describes it.
    } else {
      const Call::Number& number = call.number(slot);
      add(number.integer);
      add(std::bit_cast<std::int64_t>(number.real));
      if (slots[slot].parameter.type == Parameter::Type::integers)
        std::for_each_n(static_cast<const std::int64_t*>(number.items), number.integer, add);
    }
  }
  size_ = size;
}

std::optional<std::size_t> RehearsalKey::recall() const {
  for (const Recent::Entry& entry : recent.entries) {
    if (entry.size == size_ && std::equal(words_.data(), words_.data() + size_, entry.words.data()))
      return entry.scratch_bytes;
  }
  return {};
}

void RehearsalKey::remember(std::size_t scratch_bytes) const {
  if (size_ > kMostWords) return;
  Recent::Entry& entry = recent.entries[recent.next++ % recent.entries.size()];
  entry.scratch_bytes = scratch_bytes;
  entry.size = size_;
  std::copy_n(words_.begin(), size_, entry.words.begin());
}

}  // namespace structjit
