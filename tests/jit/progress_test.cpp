#include "jit/progress.hpp"

#include <fcntl.h>
#include <termios.h>

#include <array>
#include <functional>
#include <vector>

#include "helpers.hpp"
#include "jit/kernel_cache.hpp"
#include "support/catch.hpp"

namespace fusechain::jit {
namespace {

using test::store_kernel;

const std::string kErase = "\033[K";

std::string line(int done, int total) {
  return fmt::format("\0337\033[?7lfusechain: compiled {} of {} kernels\033[K\033[?7h\0338", done, total);
}

progress::Wait long_wait() { return progress::Wait(Backlog::Clock::now() - std::chrono::seconds(3)); }

void show_one_kernel() {
  progress::add_kernel();
  progress::refresh();
}

enum class Channel { terminal, pipe };

/// The end to read, and the end to write.
std::array<int, 2> open_channel(Channel channel) {
  std::array<int, 2> ends{};
  if (channel == Channel::pipe) {
    REQUIRE(pipe(ends.data()) == 0);
    return ends;
  }
  const int master = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE(unlockpt(master) == 0);
  return {master, open(ptsname(master), O_RDWR | O_NOCTTY)};
}

/// What `body` writes to standard error, in a process of its own.
std::string written_to(Channel channel, const std::function<void()>& body) {
  const std::array<int, 2> ends = open_channel(channel);
  const auto [reader, writer] = ends;
  const pid_t child = test::start_child([&] {
    dup2(ends[1], STDERR_FILENO);
    body();
    return true;
  });
  close(writer);
  std::string text;
  for (char byte = 0; read(reader, &byte, 1) == 1;) text += byte;
  close(reader);
  REQUIRE(test::succeeds(child));
  return text;
}

}  // namespace

TEST_CASE("a long wait shows each new count on a terminal, and erases it") {
  const auto body = [] {
    const progress::Wait wait = long_wait();
    progress::add_kernel();
    show_one_kernel();
    progress::refresh();
    progress::finish_kernel();
    progress::refresh();
  };
  CHECK(written_to(Channel::terminal, body) == line(0, 2) + line(1, 2) + kErase);
  CHECK(written_to(Channel::pipe, body).empty());
}

TEST_CASE("a short wait writes nothing") {
  const auto body = [] {
    const progress::Wait wait(Backlog::Clock::now() + std::chrono::hours(1));  // short however slow the machine is
    show_one_kernel();
  };
  CHECK(written_to(Channel::terminal, body).empty());
}

TEST_CASE("progress counts the compiles of every cache, a shared one once, and no hit") {
  const std::string text = written_to(Channel::terminal, [] {
    const progress::Wait wait = long_wait();
    constexpr int kArch = 90;
    KernelCache first({});
    KernelCache second({});
    first.get_all(std::vector{store_kernel(1), store_kernel(2), store_kernel(1)}, kArch);
    first.get(store_kernel(2), kArch);
    second.get(store_kernel(3), kArch);
  });
  CHECK_THAT(text, ContainsSubstring(" of 2 kernels"));
  CHECK(text.ends_with(line(3, 3) + kErase));
}

TEST_CASE("the child of a fork counts afresh, and leaves its parent's line alone") {
  const auto body = [] {
    std::optional<progress::Wait> inherited(std::in_place, Backlog::Clock::now() - std::chrono::seconds(3));
    progress::add_kernel();
    show_one_kernel();
    test::succeeds(test::start_child([&] {
      inherited.reset();
      const progress::Wait own = long_wait();
      show_one_kernel();
      return true;
    }));
  };
  CHECK(written_to(Channel::terminal, body) == line(0, 2) + line(0, 1) + kErase + kErase);
}

TEST_CASE("an exit erases the line of a wait that never ends") {
  const auto body = [] {
    const progress::Wait wait = long_wait();
    show_one_kernel();
    std::exit(0);
  };
  CHECK(written_to(Channel::terminal, body) == line(0, 1) + kErase);
}

TEST_CASE("a stopped terminal holds up no compile") {
  const auto body = [] {
    const progress::Wait wait = long_wait();
    tcflow(STDERR_FILENO, TCOOFF);
    show_one_kernel();
    tcflow(STDERR_FILENO, TCOON);
    show_one_kernel();
  };
  CHECK(written_to(Channel::terminal, body) == line(0, 2) + kErase);
}

}  // namespace fusechain::jit
