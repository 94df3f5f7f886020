#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusechain/device.hpp>
#include <fusechain/program.hpp>

#include "cli/array.hpp"

namespace fusechain::cli {

/// A program with all its arguments in device memory.
class DeviceCall {
 public:
  /// Uploads the inputs. Outputs start as NaN, so that an element that is never written shows.
  DeviceCall(Program program, const Arrays& inputs, const std::map<std::string, double>& scalars);

  /// Enqueues the program on the default stream.
  void launch() const { program_.launch_by_slot(arguments_); }
  /// Waits, then downloads the outputs and the inputs updated in place.
  [[nodiscard]] Arrays results() const;

 private:
  Program program_;
  std::vector<DeviceBuffer> buffers_;  // by slot
  std::vector<Argument> arguments_;
};

}  // namespace fusechain::cli
