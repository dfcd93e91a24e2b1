#include "python/bindings/user_functions.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <string_view>

#include <structjit/error.hpp>

namespace structjit::python {

namespace nb = nanobind;

sj_arg UserFunctions::gather(const char* parameter, std::span<sj_arg> flat,
                             const nb::dict& options) {
  const bool is_gradient = std::string_view(parameter).starts_with("grad_");
  const std::string name(std::string_view(parameter).substr(is_gradient ? sizeof("grad") : 0));
  const auto option = [&](const char* suffix) {
    return options.get((name + suffix).c_str(), nb::none());
  };
  if (option("").is_none()) return {};
  const auto keep = [&](nb::handle text) {
    std::string& kept = texts_.emplace_front(nb::cast<std::string>(text));
    std::ranges::replace(kept, '\x1f', '\n');  // Undoes Bound.options.
    if (kept.find('\0') != std::string::npos)
      throw Error(ErrorCode::invalid_argument, name + " has a zero byte in its text");
    return kept.c_str();
  };
  const nb::list names(option("_names").attr("split")());
  const nb::list integers(option("_integers"));
  const nb::list reals(option("_reals"));
  if (names.size() < integers.size() + reals.size())
    throw Error(ErrorCode::invalid_argument, name + " has more numbers than names");

  std::vector<sj_arg>& parts = lists_.emplace_front();
  // A list of tensors alone has no code.
  if (!is_gradient && nb::len(option("")) > 0)
    parts.push_back(sj_text_arg("code", keep(option(""))));
  std::size_t next = 0;
  for (; next < names.size() - integers.size() - reals.size(); ++next) {
    const std::string own = parameter + ("_" + std::to_string(next));
    const auto found =
        std::ranges::find_if(flat, [&](const sj_arg& arg) { return arg.name == own; });
    if (found == flat.end()) continue;
    parts.push_back(sj_tensor_arg(keep(names[next]), found->tensor));
    found->kind = SJ_ABSENT;
  }
  if (!is_gradient) {
    for (const nb::handle integer : integers) {
      std::int64_t value = 0;
      if (!nb::try_cast(nb::int_(integer), value))
        throw Error(ErrorCode::invalid_argument, name + " captures an integer past 64 bits");
      parts.push_back(sj_integer_arg(keep(names[next++]), value));
    }
    for (const nb::handle real : reals)
      parts.push_back(sj_real_arg(keep(names[next++]), static_cast<double>(nb::float_(real))));
  }
  return parts.empty() ? sj_arg{} : sj_list_arg(parameter, parts.data(), parts.size());
}

}  // namespace structjit::python
