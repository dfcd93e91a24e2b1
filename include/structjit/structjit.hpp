#pragma once

#include <structjit/attention.hpp>
#include <structjit/block_mask.hpp>
#include <structjit/block_sparse.hpp>
#include <structjit/buffer.hpp>
#include <structjit/butterfly.hpp>
#include <structjit/deploy.hpp>
#include <structjit/device.hpp>
#include <structjit/diagnostics.hpp>
#include <structjit/error.hpp>
#include <structjit/scan.hpp>
#include <structjit/settings.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>
#include <structjit/types.hpp>
