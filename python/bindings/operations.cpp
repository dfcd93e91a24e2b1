// The one binding of all the operations. It knows them only from their schemas.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <forward_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/call.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/result_layouts.hpp"
#include "python/bindings/user_functions.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

using Names = std::vector<std::string>;

std::vector<const sj_parameter*> parameters_of(const std::string& operation) {
  std::vector<const sj_parameter*> parameters;
  while (const sj_parameter* next = sj_operation_parameter(operation.c_str(), parameters.size()))
    parameters.push_back(next);
  if (parameters.empty()) detail::throw_last_error();
  return parameters;
}

/// The arguments of one call, and what they point into.
class Arguments {
 public:
  static constexpr std::size_t kMost = 80;

  Arguments() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
  ~Arguments() { std::destroy_n(arrays_, borrowed_); }
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  /// Returns its view, or a null pointer for None.
  const TensorView<void>* add_array(const std::string& name, nb::handle array) {
    if (array.is_none()) return nullptr;
    if (borrowed_ == kMost) throw Error(ErrorCode::invalid_argument, "there are too many arrays");
    const TensorView<void>& view = std::construct_at(arrays_ + borrowed_, array)->view();
    ++borrowed_;
    add(detail::Arg(name.c_str(), view).c);
    return &view;
  }

  void add_option(const sj_parameter& parameter, nb::handle value) {
    const char* name = parameter.name;
    const std::string_view type = parameter.type;
    if (value.is_none()) return;
    if (type == "flag") {
      add(sj_integer_arg(name, nb::bool_(value) ? 1 : 0));
    } else if (type == "integer") {
      add(sj_integer_arg(name, integer(name, value)));
    } else if (type == "real") {
      add(sj_real_arg(name, static_cast<double>(nb::float_(value))));
    } else if (type == "choice") {
      const char* text = nullptr;
      if (!nb::try_cast(value, text))
        throw Error(ErrorCode::invalid_argument,
                    std::string(name) + " must be one of " + parameter.choices);
      add(sj_text_arg(name, text));
    } else {
      std::vector<std::int64_t>& list = lists_.emplace_front();
      list.reserve(nb::len(value));
      for (const nb::handle item : value) list.push_back(integer(name, item));
      add(detail::Arg(name, list).c);
    }
  }

  void add_function(const char* name, const nb::dict& options) {
    const sj_arg list = functions_.gather(name, {args_.data(), count_}, options);
    if (list.kind != SJ_ABSENT) add(list);
  }

  void call(const Stream& stream, const std::string& operation) const {
    if (sj_call(reinterpret_cast<const sj_stream*>(&stream), operation.c_str(), args_.data(),
                count_) != SJ_OK)
      detail::throw_last_error();
  }

 private:
  static std::int64_t integer(const char* name, nb::handle value) {
    std::int64_t result = 0;
    if (!nb::try_cast(value, result))
      throw Error(ErrorCode::invalid_type, std::string(name) + " must be an integer of 64 bits");
    return result;
  }

  void add(const sj_arg& arg) { args_.at(count_++) = arg; }

  std::array<sj_arg, kMost> args_;
  // Even marking them all as empty would push much of PyTorch out of the cache.
  union {
    BorrowedArray arrays_[kMost];
  };
  std::size_t borrowed_ = 0;
  std::forward_list<std::vector<std::int64_t>> lists_;
  UserFunctions functions_;
  std::size_t count_ = 0;
};

/// One pass of an operation, which takes its arrays by position and its options by name.
class Function {
 public:
  /// `ignored` are the package's own options, which only shape its results.
  Function(std::string name, Names inputs, Names outputs, const Names& ignored)
      : name_(std::move(name)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        parameters_(parameters_of(name_)) {
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      if (parameters_[i]->role == SJ_OPTION) positions_[parameters_[i]->name] = i;
    for (const std::string& own : ignored) positions_[own.c_str()] = nb::none();
    for (const sj_parameter* parameter : parameters_) {
      const std::string first = parameter->name + std::string("_0");
      if (std::ranges::count(inputs_, first) + std::ranges::count(outputs_, first) > 0 ||
          std::ranges::count(ignored, parameter->name + std::string("_names")) > 0)
        functions_.push_back(parameter->name);
    }
  }

  /// `outputs` is a tuple, or the one output.
  void call(const Stream& stream, const nb::tuple& inputs, nb::handle outputs,
            const nb::dict& options, int times) const {
    Arguments arguments;
    for (std::size_t i = 0; const nb::handle input : inputs)
      arguments.add_array(inputs_.at(i++), input);
    finish(arguments, stream, outputs, options, times);
  }

  /// As `call`, for PyTorch's tensors, but it allocates the outputs and returns them.
  nb::object compute(const Stream& stream, nb::handle framework, nb::handle operation,
                     const nb::tuple& inputs, const nb::dict& options) {
    Arguments arguments;
    ResultLayouts::Signature signature;
    for (std::size_t i = 0; const nb::handle input : inputs)
      signature.add(arguments.add_array(inputs_.at(i++), input));
    nb::object outputs =
        layouts_.allocate(signature, stream.device(), framework, operation, inputs, options);
    finish(arguments, stream, outputs, options, 1);
    return outputs;
  }

 private:
  void finish(Arguments& arguments, const Stream& stream, nb::handle outputs,
              const nb::dict& options, int times) const {
    if (nb::isinstance<nb::tuple>(outputs)) {
      for (std::size_t i = 0; const nb::handle output : nb::borrow<nb::tuple>(outputs))
        arguments.add_array(outputs_.at(i++), output);
    } else {
      arguments.add_array(outputs_.at(0), outputs);
    }
    for (const auto [key, value] : options) {
      const nb::object position = positions_[key];
      if (!position.is_none())
        arguments.add_option(*parameters_[nb::cast<std::size_t>(position)], value);
    }
    for (const char* function : functions_) arguments.add_function(function, options);
    const WithoutGil released;
    for (int i = 0; i < times; ++i) arguments.call(stream, name_);
  }

  std::string name_;
  Names inputs_;
  Names outputs_;
  std::vector<const sj_parameter*> parameters_;
  std::vector<const char*> functions_;  ///< The parameters that the package passes flat.
  nb::dict positions_;
  ResultLayouts layouts_;
};

nb::object default_of(const sj_parameter& parameter) {
  const sj_arg& value = parameter.default_value;
  const std::string_view type = parameter.type;
  if (value.kind == SJ_ABSENT) return nb::none();
  if (type == "real") return nb::float_(value.real);
  if (type == "flag") return nb::bool_(value.integer != 0);
  if (type == "integer") return nb::int_(value.integer);
  return nb::str(parameter.choices).attr("split")()[value.integer];
}

}  // namespace

nb::object allocate_and_call(nb::handle function, const Stream& stream, nb::handle framework,
                             nb::handle operation, const nb::tuple& inputs,
                             const nb::dict& options) {
  return nb::cast<Function&>(function).compute(stream, framework, operation, inputs, options);
}

void bind_operations(nb::module_& module) {
  nb::class_<sj_parameter>(module, "Parameter")
      .def_ro("name", &sj_parameter::name)
      .def_ro("type", &sj_parameter::type)
      .def_ro("choices", &sj_parameter::choices)
      .def_ro("needed_for", &sj_parameter::needed_for)
      .def_prop_ro("role",
                   [](const sj_parameter& self) {
                     return std::array{"input", "output", "in_place", "option"}.at(self.role);
                   })
      .def_prop_ro("is_required", [](const sj_parameter& self) { return self.is_required != 0; })
      .def_prop_ro("has_gradient", [](const sj_parameter& self) { return self.has_gradient != 0; })
      .def_prop_ro("default", default_of);
  module.def("parameters", parameters_of, nb::rv_policy::reference);
  module.def("operation_names", [] {
    Names names;
    while (const char* next = sj_operation_name(names.size())) names.emplace_back(next);
    return names;
  });
  nb::class_<Function>(module, "Function")
      .def(nb::init<std::string, Names, Names, const Names&>())
      .def("call", [](const Function& self, const Stream& stream, const nb::tuple& inputs,
                      nb::handle outputs,
                      const nb::dict& options) { self.call(stream, inputs, outputs, options, 1); })
      .def("repeat", &Function::call,
           "The benchmark's yardstick: calls with no Python between them.");
}

}  // namespace structjit::python
