// Python objects whose memory a captured CUDA graph uses.
#pragma once

#include <nanobind/nanobind.h>

#include <fusechain/device.hpp>

namespace fusechain::python {

/// Keeps `object` alive as long as the graph that `stream` is capturing.
void keep_with_graph(Stream stream, nanobind::object object);
/// Drops the objects of graphs that have died. The driver reports that on a thread which must not wait for the GIL.
void drop_unused_references();

}  // namespace fusechain::python
