#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include <structjit/call.hpp>

namespace structjit {

/// A kernel of your own. docs/extending.md has the details of each part.
struct KernelDefinition {
  std::string name{};
  /// Dense tensors, with named extents: "T x[rows, n], int32 order[n] < n". T is any real type.
  std::string inputs{};
  std::string outputs{};
  std::string in_place{};
  /// Given at run time: "real gain = 1, integer seed = 0, size k".
  std::string numbers{};
  /// Compile-time parameters: {"THREADS=128 UNROLL=2", ...}. The first serves untuned calls.
  std::vector<std::string> candidates{};
  /// Formulas, for the number of blocks and for the threads in a GPU's block.
  std::string grid{};
  std::string threads = "128";
  /// Functions and types for the code to use.
  std::string helpers{};
  /// What each `thread` of each `block` runs. On the CPU a block has one thread.
  std::string code{};
  /// Plain code for each `item` below `reference_items`, by default the first output's elements.
  /// Tuning checks the candidates against it, or else against the first of them.
  std::string reference{};
  std::string reference_items{};
};

/// It is specialised, tuned, cached, recorded and bundled as the library's own kernels are. The
/// definition is checked by the first call.
class Kernel {
 public:
  /// An output, or a tensor in place.
  struct Output {
    template <class T>
      requires(!std::is_const_v<T>)
    Output(const char* name, const TensorView<T>& view) : arg(name, view) {}

    detail::Arg arg;
  };

  explicit Kernel(const KernelDefinition& definition) {
    add_line("name", definition.name);
    add_line("inputs", definition.inputs);
    add_line("outputs", definition.outputs);
    add_line("in_place", definition.in_place);
    add_line("numbers", definition.numbers);
    for (const std::string& candidate : definition.candidates) add_line("candidate", candidate);
    add_line("grid", definition.grid);
    add_line("threads", definition.threads);
    add_line("reference_items", definition.reference_items);
    add_section("helpers", definition.helpers);
    add_section("code", definition.code);
    add_section("reference", definition.reference);
  }

  /// Every argument is given by its name: `kernel(stream, {{"x", x}}, {{"y", y}},
  /// {{"gain", 2.0}})`.
  void operator()(const Stream& stream, std::initializer_list<detail::Arg> inputs,
                  std::initializer_list<Output> outputs,
                  std::initializer_list<detail::Arg> numbers = {}) const {
    using detail::Arg;
    std::vector<Arg> parts{Arg::text("code", text_.c_str())};
    parts.insert(parts.end(), numbers);
    std::vector<Arg> written;
    written.reserve(outputs.size());
    for (const Output& output : outputs) written.push_back(output.arg);
    detail::call(stream, "kernel",
                 {Arg::list("definition", parts), Arg::list("inputs", inputs),
                  Arg::list("outputs", written)});
  }

  /// The definition as the C API takes it, and as a workload stores it.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void add_line(const char* key, std::string value) {
    if (value.empty()) return;
    std::ranges::replace(value, '\n', ' ');
    text_.append(text_.empty() ? "" : "\n").append(key).append(": ").append(value);
  }

  void add_section(const char* title, const std::string& code) {
    if (!code.empty()) text_.append("\n--- ").append(title).append("\n").append(code);
  }

  std::string text_;
};

}  // namespace structjit
