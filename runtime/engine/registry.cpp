#include <algorithm>

#include "core/locks.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const Operation*> operations{built_in_operations().begin(),
                                           built_in_operations().end()};
};

Registry& registry() {
  static constinit Lazy<Registry> instance;
  return instance.get();
}

}  // namespace

void register_operation(const Operation& operation) {
  // Files are read in lower case, so a name with a capital could never be given.
  std::string names(operation.name());
  for (const Field& field : operation.fields())
    names += concat(" ", field.name, " ", join(field.choices, " "));
  if (names != lower_case(names))
    fail(ErrorCode::invalid_argument, "an operation's names must be in lower case: ", names);

  const GatedLock lock(registry().mutex);
  std::vector<const Operation*>& known = registry().operations;
  const auto namesake = std::ranges::find(known, operation.name(), &Operation::name);
  if (namesake == known.end()) {
    known.push_back(&operation);
  } else if (*namesake != &operation) {
    fail(ErrorCode::invalid_argument, "another operation is named ", operation.name());
  }
}

std::vector<const Operation*> operations() {
  const GatedLock lock(registry().mutex);
  return registry().operations;
}

}  // namespace structjit
