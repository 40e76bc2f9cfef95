// Huge pages for the maps, and memory to work in.
#pragma once
#include <sys/mman.h>

#include <cstdlib>
#include <fstream>
#include <new>
#include <string>
#include <unordered_map>

#include "vectors.h"

namespace fused {

constexpr long kHugePage = 2 << 20;  // bytes

// A large map has more small pages than the processor keeps addresses for. Ask before its first use.
inline void PreferHugePages(float* data, long size) {
  const long first = RoundUp(long(data), kHugePage), end = long(data + size) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

// Smaller maps share their huge pages with others, and malloc has touched those. So Linux must merge their small pages,
// which it does on request from 6.1 on. That fails until all of the huge page is mapped, so it is asked again, ever
// more rarely.
inline void MergePages(float* data, long size) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack, and which ignores the system's setting
  static const bool is_allowed = [] {
    std::string setting;
    std::ifstream file("/sys/kernel/mm/transparent_hugepage/enabled");
    std::getline(file, setting);
    return !setting.empty() && setting.find("[never]") == setting.npos;
  }();
  static thread_local std::unordered_map<long, unsigned long> uses;
  for (long page = long(data) / kHugePage * kHugePage; is_allowed && page < long(data + size); page += kHugePage) {
    if (__builtin_popcountl(++uses[page]) == 1) madvise(reinterpret_cast<void*>(page), kHugePage, kCollapse);
  }
}

// Memory that a thread keeps between calls: fresh pages are slower than the arithmetic.
class Scratch {
 public:
  ~Scratch() { std::free(data_); }
  // A vector may be read that begins within it.
  float* Get(long size) {
    if (size + kLanes > size_) {
      std::free(data_);
      size_ = RoundUp(size + kLanes, kHugePage / 4);
      data_ = static_cast<float*>(aligned_alloc(kHugePage, 4 * size_));
      if (!data_) throw std::bad_alloc();
      PreferHugePages(data_, size_);
    }
    return data_;
  }

 private:
  float* data_ = nullptr;
  long size_ = 0;
};

}  // namespace fused
