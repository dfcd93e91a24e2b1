#include "runtime/engine/call.hpp"

#include <cstring>
#include <memory>

namespace structjit {
namespace {

using Type = Parameter::Type;

template <class Visit>
void for_each_word(std::string_view words, const Visit& visit) {
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    visit(word);
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
}

/// What the backward pass takes for the gradient of `of`.
Parameter gradient_parameter(const Parameter& of) {
  Parameter gradient{of.name, of.role == SJ_OUTPUT ? SJ_INPUT : SJ_OUTPUT};
  gradient.is_required = of.role == SJ_OUTPUT ? of.is_required : of.has_required_gradient;
  gradient.type = of.type;
  gradient.holds = of.holds;
  if (!of.has_loose_gradient && of.type == Type::tensor) {
    gradient.type_source = of.type_source.empty() ? of.name : of.type_source;
    gradient.shape_source = of.name;
  }
  gradient.aliases = of.gradient_aliases;
  return gradient;
}

/// What it takes for `own` itself.
Parameter saved_parameter(Parameter own) {
  if (own.role == SJ_OPTION) return own;
  const bool is_always_read = own.backward_users == Parameter::kEveryInput;
  own.is_required = is_always_read && (own.is_required || own.role == SJ_OUTPUT);
  own.role = SJ_INPUT;
  own.has_gradient = false;
  return own;
}

/// The inputs whose gradients cannot do without it. An output with no gradient is saved only to
/// spare work, which can be done again.
std::string_view dependants_of(const Parameter& saved) {
  return saved.role == SJ_OUTPUT && !saved.has_gradient ? "" : saved.backward_users;
}

std::span<const sj_arg> members_of(const sj_arg& group, int depth) {
  if (group.integer < 0 || (group.pointer == nullptr && group.integer != 0))
    fail(ErrorCode::invalid_argument, group.name != nullptr ? group.name : "a group", " is null");
  if (depth == 8) fail(ErrorCode::invalid_argument, "a group of arguments nests too deeply");
  return {static_cast<const sj_arg*>(group.pointer), static_cast<std::size_t>(group.integer)};
}

[[noreturn]] void refuse_name(const Function& function, std::string_view name) {
  std::vector<std::string_view> names;
  for (const Function::Slot& slot : function.slots)
    if (!slot.name.empty()) names.emplace_back(slot.name);
  fail(ErrorCode::invalid_argument, function.name, " has no argument \"", excerpt(name),
       "\"; it takes ", join(names, ", "));
}

/// Arguments mostly come in their slots' order, so the search goes on from `start`.
std::size_t find_slot(const Function& function, const char* name, std::size_t start) {
  if (name == nullptr || *name == 0)
    fail(ErrorCode::invalid_argument, "an argument of ", function.name, " has no name");
  const std::vector<Function::Slot>& slots = function.slots;
  for (std::size_t tried = 0, slot = start; tried < slots.size(); ++tried, ++slot) {
    if (slot == slots.size()) slot = 0;
    const char* known = slots[slot].name.c_str();
    if (*known == *name && std::strcmp(known, name) == 0) return slot;
  }
  refuse_name(function, name);
}

[[noreturn]] void refuse_kind(const Function::Slot& slot) {
  constexpr std::array kNeeded{"a tensor",           "0 or 1",          "an integer",
                               "a number",           "a choice's name", "a list of integers",
                               "a list of arguments"};
  fail(ErrorCode::invalid_type, slot.name, " must be ",
       kNeeded.at(static_cast<std::size_t>(slot.parameter.type)));
}

[[noreturn]] void refuse_types(const Argument& tensor, TypeSet types) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < kDTypeNames.size(); ++i)
    if (types.has(static_cast<DType>(i))) names.push_back(kDTypeNames[i]);
  const std::string_view last = names.back();
  names.pop_back();
  fail(ErrorCode::invalid_type, tensor.name, " is ", tensor.dtype, ", but must be ",
       join(names, ", "), names.empty() ? "" : " or ", last);
}

}  // namespace

Function::Function(const Schema& of, bool backward)
    : schema(of),
      is_backward(backward),
      name(concat(of.name, backward ? "_backward" : "")),
      slots((backward ? 2 : 1) * of.parameters.size()) {
  const std::size_t count = of.parameters.size();
  if (count > Schema::kMostParameters) {
    fail(ErrorCode::invalid_argument, name, " has ", count, " parameters, but the most is ",
         Schema::kMostParameters);
  }
  const auto slot_named = [&](std::string_view word) { return slot_of(of.parameters, word); };
  const auto fill = [&](std::size_t index, std::string_view prefix, const Parameter& parameter) {
    Slot& slot = slots[index];
    slot.name = concat(prefix, parameter.name);
    slot.parameter = parameter;
    if (!parameter.type_source.empty()) slot.type_source = slot_named(parameter.type_source);
    if (!parameter.shape_source.empty()) slot.shape_source = slot_named(parameter.shape_source);
    for_each_word(parameter.aliases, [&](auto word) { slot.aliases.set(slot_named(word)); });
    if (parameter.is_required) required.push_back(index);
  };
  for (std::size_t index = 0; const Parameter& parameter : of.parameters) {
    if (backward ? parameter.is_for_backward : parameter.is_for_forward)
      fill(index, "", backward ? saved_parameter(parameter) : parameter);
    if (backward && parameter.has_gradient)
      fill(count + index, Schema::kGradientPrefix, gradient_parameter(parameter));
    if (backward && parameter.backward_users != Parameter::kEveryInput) {
      for_each_word(dependants_of(parameter),
                    [&](auto user) { slots[count + slot_named(user)].needs.set(index); });
    } else if (backward && parameter.has_gradient) {
      slots[count + index].needs.set(index);
    }
    ++index;
  }
}

Call::Call(const Function& function, Device device, std::span<const sj_arg> args,
           const Stream* stream)
    : function_(function), stream_(stream) {
  std::size_t next = 0;
  bind(args, device, next, 0);
  check_presence();
  check_types();
  check_shapes();
  check_overlaps();
}

void Call::bind(std::span<const sj_arg> args, Device device, std::size_t& next, int depth) {
  const std::vector<Function::Slot>& slots = function_.slots;
  for (const sj_arg& arg : args) {
    if (arg.kind == SJ_ABSENT) continue;
    if (arg.kind == SJ_GROUP) {
      bind(members_of(arg, depth), device, next, depth + 1);
      continue;
    }
    const std::size_t slot = find_slot(function_, arg.name, next);
    next = slot + 1;
    if (has(slot)) fail(ErrorCode::invalid_argument, arg.name, " is given twice");
    if (slots[slot].parameter.type == Type::tensor) {
      if (arg.kind != SJ_TENSOR) refuse_kind(slots[slot]);
      bind_tensor(slot, slots[slot].name, arg.tensor, device);
    } else if (slots[slot].parameter.type == Type::function) {
      bind_list(slot, arg, device);
    } else {
      bind_number(slot, arg);
    }
  }
}

void Call::bind_list(std::size_t slot, const sj_arg& arg, Device device) {
  const Function::Slot& own = function_.slots[slot];
  if (arg.kind != SJ_LIST || arg.integer < 0 || arg.pointer == nullptr) refuse_kind(own);
  places_[slot] = 1;
  numbers_[slot] = {arg.integer, 0, arg.pointer};
  for (const sj_arg& part : list(slot)) {
    if (part.kind != SJ_ABSENT && part.name == nullptr)
      fail(ErrorCode::invalid_argument, "a part of ", own.name, " has no name");
    if (part.kind == SJ_TENSOR) bind_tensor(slot, part.name, part.tensor, device);
  }
}

std::span<const sj_arg> Call::list(std::size_t slot) const {
  if (!has(slot)) return {};
  const Number& given = numbers_[slot];
  return {static_cast<const sj_arg*>(given.items), static_cast<std::size_t>(given.integer)};
}

std::span<const Call::Tensor> Call::tensors_in(std::size_t slot) const {
  // They were bound one after another, and the slot's place is that of the last.
  const auto count =
      static_cast<std::size_t>(std::ranges::count(list(slot), SJ_TENSOR, &sj_arg::kind));
  return {tensors_ + places_[slot] - count, count};
}

void Call::bind_tensor(std::size_t slot, std::string_view name, const sj_tensor& given,
                       Device device) {
  const Function::Slot& own = function_.slots[slot];
  if (tensor_count_ == kMostSlots)
    fail(ErrorCode::invalid_argument, "a call takes at most ", kMostSlots, " tensors");
  Tensor& tensor = *new (&tensors_[tensor_count_]) Tensor;
  places_[slot] = static_cast<std::uint8_t>(++tensor_count_);
  tensor.slot = slot;
  read_dims(name, given, tensor.shape, tensor.strides);
  Argument& argument = tensor.argument;
  argument.name = name;
  argument.data = given.data;
  argument.shape = &tensor.shape;
  argument.strides = &tensor.strides;
  argument.device = device_of(given.device);
  argument.dtype = static_cast<DType>(given.dtype);
  argument.is_output = own.parameter.role != SJ_INPUT;
  check_memory(argument, device);
}

void Call::bind_number(std::size_t slot, const sj_arg& arg) {
  const Function::Slot& own = function_.slots[slot];
  const Parameter& parameter = own.parameter;
  Number& number = numbers_[slot];
  places_[slot] = 1;
  number = {arg.integer, arg.real, arg.pointer};
  if (parameter.type == Type::real) {
    if (arg.kind != SJ_REAL && arg.kind != SJ_INTEGER) refuse_kind(own);
    if (arg.kind == SJ_INTEGER) number.real = static_cast<double>(arg.integer);
  } else if (parameter.type == Type::integers) {
    if (arg.kind != SJ_INTEGERS || arg.pointer == nullptr) refuse_kind(own);
  } else if (parameter.type == Type::choice && arg.kind == SJ_TEXT && arg.pointer != nullptr) {
    const std::string_view text = static_cast<const char*>(arg.pointer);
    number.integer = std::ranges::find(parameter.choices, text) - parameter.choices.begin();
    if (number.integer > parameter.most) {
      fail(ErrorCode::invalid_argument, own.name, " is '", excerpt(text), "', but must be one of '",
           join(parameter.choices, "', '"), "'");
    }
  } else if (arg.kind != SJ_INTEGER) {
    refuse_kind(own);
  } else if (arg.integer < parameter.least || arg.integer > parameter.most) {
    fail(ErrorCode::invalid_argument, own.name, " is ", arg.integer, ", but must be from ",
         parameter.least, " to ", parameter.most);
  }
}

void Call::check_presence() const {
  const std::vector<Function::Slot>& slots = function_.slots;
  for (const std::size_t slot : function_.required)
    if (!has(slot)) fail(ErrorCode::invalid_argument, function_.name, " needs ", slots[slot].name);
  if (!function_.is_backward) return;
  for (const Tensor& tensor : std::span(tensors_, tensor_count_)) {
    const std::bitset<kMostSlots>& needs = slots[tensor.slot].needs;
    if (needs.none()) continue;
    for (std::size_t slot = 0; slot < slots.size() / 2; ++slot) {
      if (needs[slot] && !has(slot)) {
        fail(ErrorCode::invalid_argument, tensor.argument.name, " is given, but ", slots[slot].name,
             " is not");
      }
    }
  }
}

void Call::check_types() {
  const auto rule = [&](const Tensor& tensor) -> const Function::Slot& {
    return function_.slots[tensor.slot];
  };
  const Tensor* first = nullptr;
  for (const Tensor& tensor : tensors()) {
    if (rule(tensor).parameter.holds == Holds::data && (!first || tensor.slot < first->slot))
      first = &tensor;
  }
  const TypeSet types = function_.schema.types;
  const Argument& data = first != nullptr ? first->argument : kAbsent;
  if (data && !types.has(data.dtype)) refuse_types(data, types);
  dtype_ = data.dtype;

  for (const Tensor& tensor : tensors()) {
    const Argument& own = tensor.argument;
    const Function::Slot& slot = rule(tensor);
    switch (slot.parameter.holds) {
      case Holds::data: check_dtype(own, data); break;
      case Holds::data_or_wide:
        if (slot.type_source != Function::kNoSlot && has(slot.type_source)) {
          check_dtype(own, this->tensor(slot.type_source));
        } else {
          check_dtype_or_accumulator(own, data);
        }
        break;
      case Holds::real: check_dtype(own, real_of(dtype_), &data); break;
      case Holds::complex: check_dtype(own, complex_of(dtype_), &data); break;
      case Holds::float32: check_dtype(own, DType::f32); break;
      case Holds::int32: check_dtype(own, DType::i32); break;
      case Holds::boolean: check_dtype(own, DType::boolean); break;
      case Holds::any: (void)traits_of(own.dtype); break;
    }
  }
}

void Call::check_shapes() {
  const std::size_t count = function_.schema.parameters.size();
  for (const Tensor& tensor : tensors()) {
    const Function::Slot& slot = function_.slots[tensor.slot];
    std::size_t source = slot.shape_source;
    // A gradient that stands in for its tensor takes that tensor's rule.
    if (tensor.slot == count + source && !has(source))
      source = function_.slots[source].shape_source;
    if (source != Function::kNoSlot) {
      const Argument& like = this->tensor(has(source) ? source : count + source);
      if (like && tensor.shape != *like.shape)
        check_shape(tensor.argument, *like.shape, concat("the shape of ", like.name));
    }
  }
}

void Call::check_overlaps() {
  for (const Tensor& tensor : tensors()) {
    if (!tensor.argument.is_output || !tensor.argument.has_elements()) continue;
    writes_ = true;
    for (const Tensor& other : tensors()) {
      if (&other == &tensor || !share_bytes(tensor.argument, other.argument)) continue;
      if (function_.slots[tensor.slot].aliases[other.slot]) {
        check_disjoint_or_in_place(tensor.argument, other.argument);
      } else {
        check_disjoint(tensor.argument, other.argument);
      }
    }
  }
}

}  // namespace structjit
