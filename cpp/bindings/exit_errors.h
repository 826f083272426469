// Errors that fail the process if they still stand when it ends. Python cannot do that itself: an
// exception in `__del__` or in an `atexit` function leaves the exit status at 0. These are looked
// at after the interpreter has shut down, so the program's own clean-up runs first.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

namespace fastrec::bindings {

// The GIL guards it. An error belongs to the process that added it, and not to its forks.
class ExitErrors {
 public:
  static void Add(uint64_t id, std::string message) {
#ifdef __GLIBC__
    [[maybe_unused]] static const int hook =
        on_exit([](int status, void*) { ExitIfAny(status); }, nullptr);
#else
    [[maybe_unused]] static const int hook = std::atexit([] { ExitIfAny(0); });
#endif
    All()[{getpid(), id}] = std::move(message);
  }

  static void Remove(uint64_t id) { All().erase({getpid(), id}); }

  // Prints the errors, and then ends the process with 1, unless its `status` is a failure already.
  static void ExitIfAny(int status) {
    bool any = false;
    for (const auto& [key, message] : All()) {
      if (key.first != getpid()) continue;
      std::fprintf(stderr, "%s\n", message.c_str());
      any = true;
    }
    if (!any || status != 0) return;
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }

 private:
  using Messages = std::map<std::pair<pid_t, uint64_t>, std::string>;

  static Messages& All() {
    static auto* const messages = new Messages;  // Never destroyed: it is read during `exit`.
    return *messages;
  }
};

}  // namespace fastrec::bindings
