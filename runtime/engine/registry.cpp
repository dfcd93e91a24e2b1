#include "runtime/engine/registry.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "core/locks.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

class Registry {
 public:
  /// Callers read one with no lock, so a change makes another and the old one stays.
  struct Contents {
    std::vector<const Family*> families;
    std::vector<const Operation*> operations;
    std::vector<const Function*> functions;
    std::unordered_map<std::string_view, const Function*> by_name;
  };

  Registry() { add(built_in_families()); }

  [[nodiscard]] const Contents& contents() const { return *latest_.load(); }

  void add(std::span<const Family* const> families) {
    const GatedLock lock(mutex_);
    Contents next = versions_.empty() ? Contents() : versions_.back();
    for (const Family* family : families) {
      if (std::ranges::count(next.families, family) > 0) return;
      next.families.push_back(family);
      for (const Operation* operation : family->operations) add(next, *operation);
      for (const Schema* schema : family->schemas) {
        add(next, functions_.emplace_back(*schema, false));
        if (std::ranges::any_of(schema->parameters, &Parameter::has_gradient))
          add(next, functions_.emplace_back(*schema, true));
      }
    }
    latest_ = &versions_.emplace_back(std::move(next));
  }

 private:
  static void add(Contents& contents, const Operation& operation) {
    // Files are read in lower case, so a name with a capital could never be given.
    std::string names(operation.name());
    for (const Field& field : operation.fields())
      names += concat(" ", field.name, " ", join(field.choices, " "));
    if (names != lower_case(names))
      fail(ErrorCode::invalid_argument, "an operation's names must be in lower case: ", names);
    if (std::ranges::count(contents.operations, operation.name(), &Operation::name) > 0)
      fail(ErrorCode::invalid_argument, "another operation is named ", operation.name());
    contents.operations.push_back(&operation);
  }

  static void add(Contents& contents, const Function& function) {
    if (!contents.by_name.emplace(function.name, &function).second)
      fail(ErrorCode::invalid_argument, "another schema is named ", function.name);
    contents.functions.push_back(&function);
  }

  std::mutex mutex_;
  std::deque<Function> functions_;
  std::deque<Contents> versions_;
  std::atomic<const Contents*> latest_;
};

Registry& registry() {
  static constinit Lazy<Registry> instance;
  return instance.get();
}

}  // namespace

void register_family(const Family& family) { registry().add(std::array{&family}); }

std::vector<const Operation*> operations() { return registry().contents().operations; }

std::span<const Function* const> functions() { return registry().contents().functions; }

const Function& function_named(std::string_view name) {
  const Registry::Contents& contents = registry().contents();
  if (const auto found = contents.by_name.find(name); found != contents.by_name.end())
    return *found->second;
  std::vector<std::string_view> names;
  names.reserve(contents.functions.size());
  for (const Function* function : contents.functions) names.emplace_back(function->name);
  fail(ErrorCode::invalid_argument, "there is no operation \"", excerpt(name), "\"; there are ",
       join(names, ", "));
}

}  // namespace structjit
