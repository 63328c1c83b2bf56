// The numbers by which a graph knows its compute sets and its vertices.
#pragma once

#include <cstdint>
#include <string>

namespace poplar {

class ComputeSet {
  std::size_t id = SIZE_MAX;

public:
  ComputeSet() = default;
  explicit ComputeSet(std::size_t number) : id(number) {}
  std::size_t getId() const { return id; }
};

struct FieldRef {
  std::size_t vertex;
  std::string name;
  // SIZE_MAX for the whole field.
  std::size_t entry;

  FieldRef operator[](std::size_t index) const { return {vertex, name, index}; }
};

class VertexRef {
  std::size_t id = SIZE_MAX;

public:
  VertexRef() = default;
  explicit VertexRef(std::size_t number) : id(number) {}
  std::size_t getId() const { return id; }
  FieldRef operator[](const std::string &field) const { return {id, field, SIZE_MAX}; }
};

enum class SyncType { INTERNAL, EXTERNAL, GLOBAL, NONE };

} // namespace poplar
