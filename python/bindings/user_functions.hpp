#pragma once

#include <nanobind/nanobind.h>

#include <forward_list>
#include <span>
#include <string>
#include <vector>

#include <structjit/structjit.h>

namespace structjit::python {

/// PyTorch's operators take no list of named things, so the package passes a function NAME flat: as
/// the arrays NAME_0 and on, and the options NAME, NAME_names, NAME_integers and NAME_reals. This
/// makes the library's lists of those, and owns what they point to.
class UserFunctions {
 public:
  /// Takes the function's arrays, or those of its gradient, out of `flat`. `parameter` is NAME or
  /// grad_NAME. The result is absent if the call has no such thing.
  sj_arg gather(const char* parameter, std::span<sj_arg> flat, const nanobind::dict& options);

 private:
  std::forward_list<std::string> texts_;
  std::forward_list<std::vector<sj_arg>> lists_;
};

}  // namespace structjit::python
