#include "runtime/engine/user_code.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <nlohmann/json.hpp>

#include "core/dtype.hpp"
#include "core/locks.hpp"
#include "core/text.hpp"
#include "kit/user/arguments.hpp"

namespace structjit {
namespace {

using Capture = UserCode::Capture;

constexpr std::string_view kWithGradient = " with gradient";

constinit std::array<std::atomic<const UserCode*>, 256> table{};
constinit std::mutex table_mutex;

/// By the body alone, so that a call finds its code without writing out the list of captures.
std::atomic<const UserCode*>& row_of(std::string_view body) {
  return table[std::hash<std::string_view>()(body) % table.size()];
}

bool is_same(const Capture& a, const Capture& b) {
  return a.name == b.name && a.kind == b.kind && a.dtype == b.dtype && a.rank == b.rank &&
         a.has_gradient == b.has_gradient;
}

bool is_word_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

void check_name(std::string_view what, std::string_view name) {
  if (!name.empty() && std::ranges::all_of(name, is_word_letter) && name[0] > '9') return;
  fail(ErrorCode::invalid_argument, what, " has a capture named \"", excerpt(name),
       "\", but a name must be a C++ identifier");
}

/// Takes the text up to `separator`, or all of it, off the front.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + separator.size(), text.size()));
  return taken;
}

Capture parse_capture(std::string_view what, std::string_view declaration) {
  std::string_view rest = declaration;
  const std::string_view type = take_until(rest, " ");
  const bool has_gradient = rest.ends_with(kWithGradient);
  if (has_gradient) rest.remove_suffix(kWithGradient.size());
  check_name(what, rest);
  if (type == "integer" && !has_gradient) return {rest, Capture::Kind::integer};
  if (type == "real" && !has_gradient) return {rest, Capture::Kind::real};
  for (std::size_t i = 0; i < kTypeTraits.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (is_complex(dtype) || dtype == DType::e4m3 || (has_gradient && is_index(dtype))) continue;
    for (int rank = 0; rank <= kernels::kMostCapturedAxes; ++rank) {
      if (type == concat(dtype, "[", rank, "]"))
        return {rest, Capture::Kind::tensor, dtype, rank, has_gradient};
    }
  }
  fail(ErrorCode::invalid_type, what, " cannot capture \"", excerpt(declaration),
       "\": a tensor has at most ", kernels::kMostCapturedAxes,
       " axes and is neither complex nor e4m3, and only one of reals has a gradient");
}

void check_counts(std::string_view what, std::span<const Capture> captures) {
  const auto check = [&](Capture::Kind kind, int most, std::string_view noun) {
    const auto count = std::ranges::count(captures, kind, &Capture::kind);
    if (count <= most) return;
    fail(ErrorCode::invalid_argument, what, " captures ", count, " ", noun, ", but the most is ",
         most);
  };
  check(Capture::Kind::tensor, kernels::kMostCapturedTensors, "tensors");
  check(Capture::Kind::integer, kernels::kMostCapturedNumbers, "integers");
  check(Capture::Kind::real, kernels::kMostCapturedNumbers, "reals");
  for (const Capture& capture : captures) {
    if (std::ranges::count(captures, capture.name, &Capture::name) > 1)
      fail(ErrorCode::invalid_argument, what, " has two captures named ", capture.name);
  }
}

/// It must fit both a workload and a C string.
bool is_plain_text(std::string_view text) {
  try {
    (void)nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
  return text.find('\0') == std::string_view::npos;
}

std::vector<std::string_view> sorted_identifiers(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const auto length = std::ranges::find_if_not(text, is_word_letter) - text.begin();
    if (text.starts_with("//")) {
      take_until(text, "\n");
    } else if (text.starts_with("/*")) {
      take_until(text, "*/");
    } else {
      if (length > 0) words.push_back(text.substr(0, length));
      text.remove_prefix(std::max<std::ptrdiff_t>(length, 1));
    }
  }
  std::ranges::sort(words);
  return words;
}

}  // namespace

UserCode::UserCode(std::string_view what, std::string text) : text_(std::move(text)), body_(text_) {
  if (body_.find('\n') == std::string_view::npos) {
    fail(ErrorCode::invalid_argument, what, " is \"", excerpt(body_),
         "\", but needs a line that lists its captures, and then its code");
  }
  for (std::string_view list = take_until(body_, "\n"); !list.empty();)
    captures_.push_back(parse_capture(what, take_until(list, ", ")));
  check_counts(what, captures_);
  if (!is_plain_text(body_))
    fail(ErrorCode::invalid_argument, "the code of ", what, " must be UTF-8 text");
  identifiers_ = sorted_identifiers(body_);
}

const UserCode& UserCode::from_text(std::string_view what, std::string_view text) {
  if (text.size() > kMostBytes) {
    fail(ErrorCode::invalid_argument, what, " has ", text.size(),
         " bytes of code, but the most is ", kMostBytes);
  }
  std::atomic<const UserCode*>& row = row_of(text.substr(text.find('\n') + 1));
  const auto find = [&] {
    const UserCode* known = row.load(std::memory_order_acquire);
    while (known != nullptr && known->text_ != text) known = known->next_;
    return known;
  };
  if (const UserCode* known = find()) return *known;
  const GatedLock lock(table_mutex);
  if (const UserCode* made_meanwhile = find()) return *made_meanwhile;
  auto* made = new UserCode(what, std::string(text));
  made->next_ = row.load();
  row.store(made);
  return *made;
}

const UserCode& UserCode::of(std::string_view what, std::span<const Capture> captures,
                             std::string_view body) {
  for (const UserCode* known = row_of(body).load(std::memory_order_acquire); known != nullptr;
       known = known->next_) {
    if (known->body_ == body && std::ranges::equal(known->captures_, captures, is_same))
      return *known;
  }
  std::string text;
  for (const Capture& capture : captures) {
    check_name(what, capture.name);
    if (!text.empty()) text += ", ";
    if (capture.kind == Capture::Kind::tensor) {
      text += concat(capture.dtype, "[", capture.rank, "] ");
    } else {
      text += capture.kind == Capture::Kind::integer ? "integer " : "real ";
    }
    text += capture.name;
    if (capture.has_gradient) text += kWithGradient;
  }
  return from_text(what, text.append("\n").append(body));
}

int UserCode::mentions(std::string_view identifier) const {
  return static_cast<int>(std::ranges::equal_range(identifiers_, identifier).size());
}

}  // namespace structjit
