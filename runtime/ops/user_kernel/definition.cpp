#include "runtime/ops/user_kernel/definition.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <set>
#include <utility>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "user_kernel/arguments.hpp"

namespace structjit::ops::user_kernel {
namespace {

using Role = Definition::Role;

constexpr std::size_t kMost = kernels::UserKernelArguments::kMost;
constexpr std::size_t kMostCandidates = 64;
constexpr int kMostThreads = 1024;
constexpr std::string_view kSectionStart = "\n--- ";
constexpr std::array<std::string_view, 8> kGivenNames{"T",      "Real",    "aligned", "block",
                                                      "blocks", "threads", "thread",  "item"};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, "a kernel's definition ", parts...);
}

std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + separator.size(), text.size()));
  return taken;
}

/// Up to the first comma that is outside all brackets.
std::string_view take_item(std::string_view& list) {
  std::size_t end = 0;
  for (int depth = 0; end < list.size() && (depth > 0 || list[end] != ','); ++end)
    depth += list[end] == '[' || list[end] == '(' ? 1 : -int{list[end] == ']' || list[end] == ')'};
  const std::string_view item = trimmed(list.substr(0, end));
  list = trimmed(list.substr(std::min(end + 1, list.size())));
  return item;
}

bool is_name(std::string_view word) { return !word.empty() && word[0] > '9'; }

template <class Number>
bool read_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

class Parser {
 public:
  explicit Parser(std::string_view text) {
    for (std::string_view lines = take_until(text, kSectionStart); !lines.empty();) {
      if (const std::string_view line = trimmed(take_until(lines, "\n")); !line.empty())
        read_line(line);
    }
    while (!text.empty()) {
      std::string_view section = take_until(text, kSectionStart);
      const std::string_view title = trimmed(take_until(section, "\n"));
      set_once(title, section_named(title), section);
    }
    if (own_.candidates.empty()) own_.candidates.push_back({"candidate"});
    check_whole();
    check_names();
    for (const Config& candidate : own_.candidates) (void)own_.threads_of(candidate);
  }

  Definition take_result() { return std::move(own_); }

 private:
  void set_once(std::string_view key, std::string_view& part, std::string_view value) {
    if (!seen_.insert(key).second) refuse("has ", key, " twice");
    part = value;
  }

  void read_line(std::string_view value) {
    constexpr std::array<std::string_view, 3> kRoles{"inputs", "outputs", "in_place"};
    const std::string_view key = trimmed(take_until(value, ":"));
    value = trimmed(value);
    if (const auto* const role = std::ranges::find(kRoles, key); role != kRoles.end()) {
      while (!value.empty())
        read_tensor(static_cast<Role>(role - kRoles.begin()), take_item(value));
    } else if (key == "numbers") {
      while (!value.empty()) read_number_declaration(take_item(value));
    } else if (key == "candidate") {
      read_candidate(value);
    } else {
      set_once(key, line_named(key), value);
    }
  }

  std::string_view& line_named(std::string_view key) {
    if (key == "name") return own_.name;
    if (key == "grid") return own_.grid;
    if (key == "threads") return own_.threads;
    if (key == "reference_items") return own_.reference_items;
    refuse("has a line \"", excerpt(key), "\", but its lines are name, inputs, outputs, ",
           "in_place, numbers, candidate, grid, threads and reference_items");
  }

  std::string_view& section_named(std::string_view title) {
    if (title == "code") return own_.code;
    if (title == "helpers") return own_.helpers;
    if (title == "reference") return own_.reference;
    refuse("has a section \"", excerpt(title), "\", but takes code, helpers and reference");
  }

  void add_extent(std::string_view name) {
    if (std::ranges::count(own_.extents, name) == 0) own_.extents.push_back(name);
  }

  void read_tensor(Role role, std::string_view declaration) {
    const auto require = [&](bool holds, std::string_view needed) {
      if (!holds) refuse("declares \"", excerpt(declaration), "\", but ", needed);
    };
    constexpr std::string_view kForm = "a tensor is declared like \"T x[rows, 4]\"";
    std::string_view rest = declaration;
    const std::string_view type = take_word(rest);
    Definition::Tensor tensor{take_word(rest), role, {}};
    require(is_name(tensor.name) && take(rest, '['), kForm);
    for (const DType dtype :
         {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32, DType::i64}) {
      if (type == traits_of(dtype).name) tensor.dtype = dtype;
    }
    require(type == "T" || tensor.dtype, "the types are T, f32, f64, f16, bf16, int32 and int64");
    while (!take(rest, ']')) {
      require(tensor.axes.empty() || take(rest, ','), kForm);
      const std::string_view axis = tensor.axes.emplace_back(take_word(rest));
      int extent = 0;
      require(is_name(axis) || read_number(axis, extent), kForm);
      if (is_name(axis)) add_extent(axis);
    }
    require(tensor.axes.size() <= Dims::kMaxRank, "a tensor has at most 8 axes");
    if (take(rest, '<')) tensor.bound = trimmed(std::exchange(rest, {}));
    require(trimmed(rest).empty(), kForm);
    const bool needs_bound = tensor.dtype && is_index(*tensor.dtype) && role != Role::output;
    require(needs_bound != tensor.bound.empty(),
            "the integers that it reads, and no others, need a bound for tuning to draw them "
            "below, as in \"int32 index[m] < n\"");
    own_.tensors.push_back(std::move(tensor));
  }

  void read_number_declaration(std::string_view declaration) {
    std::string_view rest = declaration;
    const std::string_view kind = take_word(rest);
    Definition::Number number{take_word(rest), kind == "real"};
    if (is_name(number.name) && kind == "size" && rest.empty()) {
      add_extent(number.name);
      return;
    }
    if (!is_name(number.name) || (kind != "real" && kind != "integer") || !take(rest, '=') ||
        !(number.is_real ? read_number(trimmed(rest), number.real)
                         : read_number(trimmed(rest), number.integer))) {
      refuse("declares \"", excerpt(declaration),
             R"(", but a number is declared like "real gain = 1.5", "integer seed = 0" or )",
             R"("size k")");
    }
    own_.numbers.push_back(number);
  }

  void read_candidate(std::string_view text) {
    Config candidate{"candidate"};
    for (std::string_view rest = text; !trimmed(rest).empty(); take(rest, ',')) {
      const std::string_view name = take_word(rest);
      const bool has_value = is_name(name) && take(rest, '=');
      const int sign = take(rest, '-') ? -1 : 1;
      if (int value = 0; !has_value || !read_number(take_word(rest), value) ||
                         !candidate.parameters.emplace(name, sign * value).second) {
        refuse("has the candidate \"", excerpt(text),
               R"(", but one is written like "THREADS=128 UNROLL=4")");
      }
    }
    const auto same_name = [](const auto& a, const auto& b) { return a.first == b.first; };
    if (!own_.candidates.empty() &&
        !std::ranges::equal(candidate.parameters, own_.candidates[0].parameters, same_name))
      refuse("has the candidate \"", excerpt(text), "\", whose parameters are not the first one's");
    if (std::ranges::count(own_.candidates, candidate) > 0)
      refuse("has the candidate \"", excerpt(text), "\" twice");
    own_.candidates.push_back(std::move(candidate));
    check_count(own_.candidates.size(), kMostCandidates, "candidates");
  }

  static void check_count(std::size_t count, std::size_t most, std::string_view noun) {
    if (count > most) refuse("has ", count, " ", noun, ", but the most is ", most);
  }

  void check_whole() {
    std::string_view name = own_.name;
    if (!is_name(take_word(name)) || !name.empty()) refuse("needs a name that is an identifier");
    if (own_.grid.empty()) refuse("needs a grid: a formula for the number of blocks");
    if (trimmed(own_.code).empty()) refuse("needs code");
    if (trimmed(own_.reference).empty()) own_.reference = {};
    if (own_.reference.empty() && !own_.reference_items.empty())
      refuse("has reference_items, but no reference");
    const auto inputs = static_cast<std::size_t>(
        std::ranges::count(own_.tensors, Role::input, &Definition::Tensor::role));
    if (inputs == own_.tensors.size()) refuse("needs an output, or a tensor in place");
    check_count(inputs, kMost, "inputs");
    check_count(own_.tensors.size() - inputs, kMost, "outputs and tensors in place");
    check_count(own_.extents.size(), kMost, "extents");
    check_count(own_.numbers.size(), kMost, "numbers");
    check_count(own_.candidates[0].parameters.size(), Definition::kMostParameters, "parameters");
  }

  void check_names() const {
    std::set<std::string_view> names;
    const auto add = [&](std::string_view name) {
      if (std::ranges::count(kGivenNames, name) > 0)
        refuse("declares ", name, ", but its code is given these: ", join(kGivenNames, ", "));
      if (!names.insert(name).second) refuse("declares ", name, " twice");
    };
    for (const Definition::Tensor& tensor : own_.tensors) add(tensor.name);
    for (const Definition::Number& number : own_.numbers) add(number.name);
    for (const auto& [name, value] : own_.candidates[0].parameters) add(name);
    std::ranges::for_each(own_.extents, add);
  }

  Definition own_;
  std::set<std::string_view> seen_;
};

struct Parsed {
  const UserCode* code;
  Definition definition;
  const Parsed* next;
};

constinit std::array<std::atomic<const Parsed*>, 61> parsed{};

}  // namespace

const Definition& Definition::of(const UserCode& code) {
  std::atomic<const Parsed*>& row = parsed[std::hash<const UserCode*>()(&code) % parsed.size()];
  for (const Parsed* known = row.load(); known != nullptr; known = known->next)
    if (known->code == &code) return known->definition;
  // Two threads may both add it, which does no harm.
  auto* made = new Parsed{&code, Parser(code.body()).take_result(), row.load()};
  while (!row.compare_exchange_weak(made->next, made)) continue;
  return made->definition;
}

int Definition::threads_of(const Config& candidate) const {
  std::vector<Variable> parameters;
  parameters.reserve(candidate.parameters.size());
  for (const auto& [own, value] : candidate.parameters) parameters.push_back({own, value});
  const std::int64_t count = evaluate("the formula for threads", threads, parameters);
  if (count < 1 || count > kMostThreads) {
    refuse("has ", count, " threads for the ", to_string(candidate), ", but a block has 1 to ",
           kMostThreads);
  }
  return static_cast<int>(count);
}

}  // namespace structjit::ops::user_kernel
