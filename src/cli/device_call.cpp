#include "cli/device_call.hpp"

#include <utility>

namespace fusechain::cli {

DeviceCall::DeviceCall(Program program, const Arrays& inputs, const std::map<std::string, double>& scalars)
    : program_(std::move(program)) {
  for (const Slot& slot : program_.slots()) {
    DeviceBuffer& buffer = buffers_.emplace_back();
    if (slot.kind == Slot::Kind::scalar) {
      arguments_.emplace_back(scalars.at(slot.name));
      continue;
    }
    buffer = DeviceBuffer(slot.spec.bytes());
    if (slot.kind == Slot::Kind::output) {
      buffer.fill(0xff);
    } else {
      buffer.upload(inputs.at(slot.name).data(), buffer.size());
    }
    arguments_.emplace_back(buffer);
  }
}

Arrays DeviceCall::results() const {
  Stream().synchronize();
  Arrays results;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const Slot& slot = program_.slots()[i];
    if (slot.kind != Slot::Kind::output && slot.kind != Slot::Kind::updated) continue;
    Array array(slot.spec);
    buffers_[i].download(array.data(), buffers_[i].size());
    results.insert_or_assign(slot.name, std::move(array));
  }
  return results;
}

}  // namespace fusechain::cli
