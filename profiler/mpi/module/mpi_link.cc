// lora_mpi.so: the only code that calls MPI. MPI's default handler ends the job at any error.

#if __has_include(<mpi.h>)  // The linter reads this file on machines without it too.

#include <mpi.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <thread>
#include <utility>

#include "profiler/mpi/link.h"

namespace lora::profiler {
namespace {

constexpr int kTag = 0;

// MPI holds the address of the bytes, so it must stay where it is until it is done.
struct Transfer {
  std::string bytes;
  MPI_Request request = MPI_REQUEST_NULL;

  bool IsDone() {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }
};

class MpiLink : public Link {
 public:
  MpiLink() {
    // Containers forbid reading another process's memory, and Open MPI 4 complains at each try.
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", /*overwrite=*/0);
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  ~MpiLink() override {
    for (Transfer& transfer : outgoing_) {
      while (!transfer.IsDone()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows MPI_Wait, but not MPI_Test.
  void Send(int to, std::string bytes) override {
    Transfer& transfer = outgoing_.emplace_back(Transfer{std::move(bytes)});
    MPI_Isend(transfer.bytes.data(), static_cast<int>(transfer.bytes.size()), MPI_BYTE, to, kTag,
              MPI_COMM_WORLD, &transfer.request);
    ForgetSent();
  }
  // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

  std::optional<Parcel> Poll() override {
    ForgetSent();
    while (StartReceiving()) {
    }
    for (auto& [from, transfers] : incoming_) {
      if (transfers.empty() || !transfers.front().IsDone()) continue;
      Parcel parcel{from, std::move(transfers.front().bytes)};
      transfers.pop_front();
      return parcel;
    }
    return std::nullopt;
  }

  void Abort() override { MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE); }

 private:
  void ForgetSent() {
    outgoing_.remove_if([](Transfer& transfer) { return transfer.IsDone(); });
  }

  bool StartReceiving() {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &found, &message, &status);
    if (found == 0) return false;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    Transfer& transfer = incoming_[status.MPI_SOURCE].emplace_back();
    transfer.bytes.resize(count);
    MPI_Imrecv(transfer.bytes.data(), count, MPI_BYTE, &message, &transfer.request);
    return true;
  }

  int rank_ = 0;
  int size_ = 0;
  std::list<Transfer> outgoing_;
  std::map<int, std::deque<Transfer>> incoming_;  // By sender.
};

}  // namespace

Link* LoraConnectRanks() { return new MpiLink; }

}  // namespace lora::profiler

#endif
