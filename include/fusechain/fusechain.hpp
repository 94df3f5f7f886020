// The whole public interface.
#pragma once

#include <fusechain/binding.hpp>
#include <fusechain/cache_stats.hpp>
#include <fusechain/chain.hpp>
#include <fusechain/device.hpp>
#include <fusechain/differentiable.hpp>
#include <fusechain/dtype.hpp>
#include <fusechain/environment.hpp>
#include <fusechain/error.hpp>
#include <fusechain/evaluate.hpp>
#include <fusechain/extent_range.hpp>
#include <fusechain/function.hpp>
#include <fusechain/interrupt.hpp>
#include <fusechain/launch_info.hpp>
#include <fusechain/list.hpp>
#include <fusechain/matmul_mode.hpp>
#include <fusechain/operators.hpp>
#include <fusechain/options.hpp>
#include <fusechain/program.hpp>
#include <fusechain/runtime.hpp>
#include <fusechain/target.hpp>
#include <fusechain/tensor_spec.hpp>
#include <fusechain/tuning.hpp>
