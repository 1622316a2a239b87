// Times the workloads of the file in $WORKLOADS between two ranks: through any MPI with -DWITH_MPI,
// and otherwise through tensorway.hpp. It prints as mpi_patterns.c does. An argument is a prefix.
#include <cstring>
#include <fstream>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "line.h"

using Bytes = std::span<char>;
static int rank;

#ifdef WITH_MPI
#define OMPI_SKIP_MPICXX
#include <mpi.h>

static std::vector<MPI_Request> requests;

static void join() { MPI_Init(nullptr, nullptr), MPI_Comm_rank(MPI_COMM_WORLD, &rank); }
static void leave() { MPI_Finalize(); }

static void post(int from, char* at, int count, MPI_Datatype type) {
  MPI_Request* request = &requests.emplace_back();
  if (rank == from) MPI_Isend(at, count, type, 1 - rank, 0, MPI_COMM_WORLD, request);
  else MPI_Irecv(at, count, type, 1 - rank, 0, MPI_COMM_WORLD, request);
}

static void post(int from, Bytes bytes) { post(from, bytes.data(), bytes.size(), MPI_BYTE); }

static void post_pages(Bytes pool, size_t bytes, const std::vector<uint64_t>& pages) {
  std::vector<MPI_Aint> offsets;
  for (uint64_t page : pages) offsets.push_back(page * bytes);
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(pages.size(), bytes, offsets.data(), MPI_BYTE, &type);
  MPI_Type_commit(&type);
  post(0, pool.data(), 1, type);
  MPI_Type_free(&type);
}

static void wait_all() {
  MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  requests.clear();
}
#else
#include <tensorway.hpp>

static tensorway::Endpoint endpoint;
static tensorway::Peer peer;
static std::vector<tensorway::Request> requests;

static void join() {
  endpoint = tensorway::Endpoint::join();
  rank = endpoint.rank(), peer = endpoint.peer(1 - rank);
}
static void leave() { endpoint.close(); }

template <class Message>
static void post(int from, const Message& message) {
  requests.push_back(rank == from ? endpoint.post_send({peer, 0}, message)
                                  : endpoint.post_receive({peer, 0}, message));
}

static void post_pages(Bytes pool, size_t bytes, const std::vector<uint64_t>& pages) {
  post(0, tensorway::Buffer::pages({tensorway::memory_of(pool)}, bytes, pages, {0, bytes}));
}

static void wait_all() {
  for (auto& request : requests) request.wait();
  requests.clear();
}
#endif

static void pass(int from, Bytes bytes) { post(from, bytes), wait_all(); }

// Rank 0 writes a number at both ends of a payload, and rank 1 checks it.
static void stamp(Bytes bytes, uint64_t number) {
  for (char* end : {bytes.data(), bytes.data() + bytes.size() - 8}) {
    if (rank == 0) std::memcpy(end, &number, 8);
    else if (std::memcmp(end, &number, 8) != 0) std::fputs("wrong payload\n", stderr), std::abort();
  }
}

static void move_tensors(std::vector<std::vector<char>>& tensors, size_t window, uint64_t round) {
  for (size_t first = 0; first < tensors.size(); first += window) {
    size_t end = std::min(first + window, tensors.size());
    for (size_t at = first; at < end; ++at) {
      if (rank == 0) stamp(tensors[at], round + at);
      post(0, Bytes(tensors[at]));
    }
    wait_all();
    for (size_t at = first; rank == 1 && at < end; ++at) stamp(tensors[at], round + at);
  }
}

static void move_pages(Bytes pool, size_t bytes, const std::vector<uint64_t>& pages, uint64_t round) {
  auto stamp_some = [&] {
    for (size_t at = 0; at < pages.size(); at += 997) stamp(pool.subspan(pages[at] * bytes, bytes), round + at);
  };
  if (rank == 0) stamp_some();
  post_pages(pool, bytes, pages), wait_all();
  if (rank == 1) stamp_some();
}

int main(int argc, char** argv) {
  join();
  uint64_t* lines = map_lines(rank, [](char* bytes, int count) { pass(0, Bytes(bytes, count)); });
  std::ifstream file(std::getenv("WORKLOADS"));
  for (std::string line, name, kind; std::getline(file, line);) {
    std::istringstream words(line);
    size_t rounds, window, count, bytes, page_bytes = 0;
    if (!(words >> name >> rounds >> window >> kind) || !name.starts_with(argc > 1 ? argv[1] : "work")) continue;
    std::vector<std::vector<char>> tensors;
    std::vector<uint64_t> pages;
    while (words >> count >> bytes) {
      if (kind == "tensors") tensors.insert(tensors.end(), count, std::vector<char>(bytes, 1));
      if (kind != "pages") continue;
      tensors.emplace_back(count * bytes, 1), page_bytes = bytes;
      for (size_t at = 0; at < count; ++at) pages.push_back(at * (rank ? 7919 : 104729) % count);
    }
    for (uint64_t sample = 0, round = 0; sample <= 5; ++sample) {
      pass(0, {}), pass(1, {});
      double start = seconds();
      for (uint64_t end = round + rounds; round < end; ++round) {
        page_bytes ? move_pages(tensors[0], page_bytes, pages, round) : move_tensors(tensors, window, round);
        pass(1, {});
      }
      double time = (seconds() - start) / rounds * 1e6, latency = line_latency(rank, lines);
      if (rank == 0 && sample > 0) std::printf("%-24s %12.3f us %6.1f\n", name.c_str(), time, latency);
      std::fflush(stdout);
    }
  }
  leave();
}
