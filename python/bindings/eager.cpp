// A call on PyTorch's plain tensors, from the checks for modes and tracers to the launch. It
// reaches PyTorch through Python objects alone, so that one build serves every version.

#include <optional>
#include <utility>

#include <structjit/stream.hpp>

#include "python/bindings/objects.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

namespace nb = nanobind;

bool is_true(nb::handle answer) {
  const int truth = PyObject_IsTrue(answer.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

nb::object get(nb::handle object, nb::handle attribute) {
  return owned(PyObject_GetAttr(object.ptr(), attribute.ptr()));
}

/// python/structjit/_torch/__init__.py says what each of the hooks is.
class Eager {
 public:
  explicit Eager(nb::kwargs hooks) : hooks_(std::move(hooks)) {}

  [[nodiscard]] nb::object call(nb::handle operation, nb::tuple inputs,
                                const nb::dict& options) const {
    if (is_watched()) return dispatch_(operation, inputs, options);
    if (is_true(is_autocast_enabled_())) inputs = nb::tuple(autocast_(operation, inputs));
    const std::optional<bool> requires_grad =
        admit(inputs, nb::borrow<nb::tuple>(get(operation, arrays_)));
    if (!requires_grad) return dispatch_(operation, inputs, options);
    try {
      if (*requires_grad && is_true(is_grad_enabled_()))
        return get(operation, apply_eagerly_)(options, *inputs);
      nb::object results = compute(operation, inputs, options);
      if (is_true(get(operation, written_))) mark_written_(operation, inputs);
      return results;
    } catch (const std::exception&) {
      if (!is_true(needs_dispatcher_(operation, inputs))) throw;
    }
    return dispatch_(operation, inputs, options);
  }

  [[nodiscard]] nb::object compute(nb::handle operation, nb::tuple inputs, nb::dict options) const {
    const int gpu = nb::cast<int>(ask(inputs[0], get_device_));
    const bool is_elsewhere = gpu >= 0 && gpu != nb::cast<int>(current_gpu_());
    if (is_elsewhere || is_true(get(profiler_, is_profiler_enabled_)))
      return compute_in_python_(operation, inputs, options);
    if (const nb::object prepare = get(operation, prepare_); !prepare.is_none()) {
      const nb::tuple prepared(prepare(framework_, options, *inputs));
      inputs = nb::tuple(prepared[0]);
      options = nb::cast<nb::dict>(prepared[1]);
    }
    const nb::object stream =
        gpu < 0 ? borrow_stream_(framework_, gpu, 0, is_deterministic_(), num_threads_())
                : borrow_stream_(framework_, gpu, current_stream_(gpu), is_deterministic_(), 0);
    return allocate_and_call(get(operation, function_), nb::cast<const Stream&>(stream), framework_,
                             operation, inputs, options);
  }

 private:
  [[nodiscard]] bool is_watched() const {
    for (const nb::handle watcher : watchers_) {
      if (is_true(watcher())) return true;
    }
    return nb::cast<int>(get(forward_ad_, current_level_)) >= 0;
  }

  /// Nothing unless the tensors are all plain, and then whether any requires a gradient. `arrays`
  /// has the position and the name of each, and whether it may be None.
  [[nodiscard]] std::optional<bool> admit(const nb::tuple& inputs, const nb::tuple& arrays) const {
    bool requires_grad = false;
    for (const nb::handle entry : arrays) {
      const auto array = nb::borrow<nb::tuple>(entry);
      const nb::object tensor = inputs[nb::cast<std::size_t>(array[0])];
      if (tensor.is_none() && array[2].is(Py_True)) continue;
      if (PySequence_Contains(plain_types_.ptr(), tensor.type().ptr()) != 1 ||
          is_true(ask(tensor, is_neg_)) || is_true(ask(tensor, is_conj_)))
        return {};
      requires_grad = requires_grad || is_true(get(tensor, requires_grad_));
      // The library refuses a freed tensor's null pointer, but cannot tell one with an offset.
      if (is_true(ask(tensor, storage_offset_))) check_storage_(array[1], tensor);
    }
    return requires_grad;
  }

  nb::dict hooks_;
  nb::object framework_ = hooks_["framework"];
  nb::object plain_types_ = hooks_["plain_types"];
  nb::tuple watchers_{nb::object(hooks_["watchers"])};
  nb::object forward_ad_ = hooks_["forward_ad"];
  nb::object profiler_ = hooks_["profiler"];
  nb::object is_autocast_enabled_ = hooks_["is_autocast_enabled"];
  nb::object is_grad_enabled_ = hooks_["is_grad_enabled"];
  nb::object is_deterministic_ = hooks_["is_deterministic"];
  nb::object num_threads_ = hooks_["num_threads"];
  nb::object current_gpu_ = hooks_["current_gpu"];
  nb::object current_stream_ = hooks_["current_stream"];
  nb::object borrow_stream_ = hooks_["borrow_stream"];
  nb::object check_storage_ = hooks_["check_storage"];
  nb::object autocast_ = hooks_["autocast"];
  nb::object dispatch_ = hooks_["dispatch"];
  nb::object needs_dispatcher_ = hooks_["needs_dispatcher"];
  nb::object compute_in_python_ = hooks_["compute_in_python"];
  nb::object mark_written_ = hooks_["mark_written"];

  nb::object apply_eagerly_ = interned("apply_eagerly");
  nb::object arrays_ = interned("arrays");
  nb::object current_level_ = interned("_current_level");
  nb::object function_ = interned("function");
  nb::object get_device_ = interned("get_device");
  nb::object is_conj_ = interned("is_conj");
  nb::object is_neg_ = interned("is_neg");
  nb::object is_profiler_enabled_ = interned("_is_profiler_enabled");
  nb::object prepare_ = interned("prepare");
  nb::object requires_grad_ = interned("requires_grad");
  nb::object storage_offset_ = interned("storage_offset");
  nb::object written_ = interned("written");
};

}  // namespace

void bind_eager(nb::module_& module) {
  nb::class_<Eager>(module, "Eager")
      .def(nb::init<nb::kwargs>(), nb::sig("def __init__(self, **hooks: object) -> None"))
      .def("call", &Eager::call)
      .def("compute", &Eager::compute);
}

}  // namespace structjit::python
