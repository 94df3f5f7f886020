#include "jit/backlog.hpp"

#include "support/catch.hpp"

namespace fusechain::jit {
namespace {

using Count = Backlog::Count;

Backlog::Clock::time_point at(int milliseconds) {
  return Backlog::Clock::time_point(std::chrono::milliseconds(milliseconds));
}

void compile_one(Backlog& backlog, int from, int to) {
  backlog.begin_wait(at(from));
  backlog.add_kernel();
  backlog.finish_kernel();
  backlog.end_wait(at(to));
}

}  // namespace

TEST_CASE("a backlog is worth showing after two seconds, until the last waiter leaves") {
  Backlog backlog;
  backlog.begin_wait(at(0));
  backlog.add_kernel();
  backlog.begin_wait(at(500));
  backlog.add_kernel();
  CHECK_FALSE(backlog.worth_showing(at(2000)));
  CHECK(backlog.worth_showing(at(2001)) == Count{0, 2});

  backlog.finish_kernel();
  backlog.end_wait(at(2500));
  CHECK(backlog.worth_showing(at(2500)) == Count{1, 2});
  backlog.end_wait(at(3000));
  CHECK_FALSE(backlog.worth_showing(at(3000)));
}

TEST_CASE("short waits add up, and the pauses between them do not") {
  Backlog backlog;
  compile_one(backlog, 0, 900);
  compile_one(backlog, 4000, 4900);
  backlog.begin_wait(at(8000));
  backlog.add_kernel();
  CHECK_FALSE(backlog.worth_showing(at(8200)));
  CHECK(backlog.worth_showing(at(8201)) == Count{2, 3});
}

TEST_CASE("a long pause forgets the waits and the finished kernels, but not one that still compiles") {
  Backlog backlog;
  compile_one(backlog, 0, 3000);
  backlog.add_kernel();
  backlog.begin_wait(at(9000));
  backlog.add_kernel();
  CHECK_FALSE(backlog.worth_showing(at(11000)));
  CHECK(backlog.worth_showing(at(11001)) == Count{0, 2});
  backlog.drop_kernel();
  CHECK(backlog.worth_showing(at(11001)) == Count{0, 1});
}

}  // namespace fusechain::jit
