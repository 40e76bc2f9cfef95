// Lets BytePS's threads sleep until there is work. The time-outs only serve to notice a shutdown.
#pragma once
#include <poll.h>
#include <sys/eventfd.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace wakeups {

constexpr int kTimeoutMs = 100;

struct Queues {
  std::mutex mutex;
  std::condition_variable changed;
  uint64_t changes = 0;
};

// Never destroyed: threads may still be waiting when the process exits.
inline Queues& queues() {
  static Queues* state = new Queues;
  return *state;
}

inline void AnnounceWork() {
  {
    std::lock_guard<std::mutex> lock(queues().mutex);
    ++queues().changes;
  }
  queues().changed.notify_all();
}

// Returns at once if a queue has changed since this thread last woke, so no announcement is missed.
inline void AwaitWork() {
  static thread_local uint64_t seen = 0;
  std::unique_lock<std::mutex> lock(queues().mutex);
  queues().changed.wait_for(lock, std::chrono::milliseconds(+kTimeoutMs), [] { return queues().changes != seen; });
  seen = queues().changes;
}

// A ZeroMQ descriptor signals edges, and a send can swallow one. So senders ring a bell as well.
struct Bell {
  int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
  void Ring() const { eventfd_write(fd, 1); }
  void AwaitRingOr(int zmq_fd) const {
    pollfd watched[] = {{fd, POLLIN, 0}, {zmq_fd, POLLIN, 0}};
    poll(watched, 2, kTimeoutMs);
    eventfd_t rings;
    eventfd_read(fd, &rings);
  }
};

}  // namespace wakeups
