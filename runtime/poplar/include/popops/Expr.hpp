// Element-wise formulas, which `popops::map` evaluates one op at a time.
#pragma once

#include "../tilerun/ops.hpp"

// For each function: its name, the name of its node, its op, and that op's options.
#define TILERUN_UNARY_OPS(F)                                                                                           \
  F(abs, Abs, "abs", tilerun::WRAP)                                                                                    \
  F(neg, Neg, "neg", tilerun::WRAP)                                                                                    \
  F(asin, Asin, "asin", "")                                                                                            \
  F(ceil, Ceil, "ceil", "")                                                                                            \
  F(cos, Cos, "cos", "")                                                                                               \
  F(erf, Erf, "erf", "")                                                                                               \
  F(exp, Exp, "exp", "")                                                                                               \
  F(expm1, Expm1, "expm1", "")                                                                                         \
  F(floor, Floor, "floor", "")                                                                                         \
  F(inv, Inv, "reciprocal", "")                                                                                        \
  F(log, Log, "log", "")                                                                                               \
  F(logicalNot, Not, "not", "")                                                                                        \
  F(sigmoid, Sigmoid, "sigmoid", "")                                                                                   \
  F(signum, Signum, "sign", "")                                                                                        \
  F(sin, Sin, "sin", "")                                                                                               \
  F(sqrt, Sqrt, "sqrt", "")                                                                                            \
  F(tan, Tan, "tan", "")                                                                                               \
  F(tanh, Tanh, "tanh", "")
#define TILERUN_BINARY_OPS(F)                                                                                          \
  F(add, Add, "add", tilerun::WRAP)                                                                                    \
  F(sub, Sub, "sub", tilerun::WRAP)                                                                                    \
  F(mul, Mul, "mul", tilerun::WRAP)                                                                                    \
  F(div, Divide, "div", tilerun::WRAP)                                                                                 \
  F(rem, Rem, "mod", R"("fmod":true)")                                                                                 \
  F(pow, Pow, "pow", tilerun::WRAP)                                                                                    \
  F(max, Max, "fmax", "")                                                                                              \
  F(min, Min, "fmin", "")                                                                                              \
  F(logicalAnd, And, "and", "")                                                                                        \
  F(logicalOr, Or, "or", "")
#define TILERUN_COMPARISONS(F)                                                                                         \
  F(eq, Equal, "equal", "")                                                                                            \
  F(gt, Gt, "greater", "")                                                                                             \
  F(gteq, Gte, "greater_equal", "")                                                                                    \
  F(lt, Lt, "less", "")                                                                                                \
  F(lteq, Lte, "less_equal", "")

namespace popops {
namespace expr {

class Expr {
public:
  // What a formula is evaluated with. A constant takes the type `beside`.
  struct Scope {
    tilerun::Ops &ops;
    const std::vector<poplar::Tensor> &tensors;
    poplar::Type beside;
  };
  using Evaluation = std::function<poplar::Tensor(const Scope &)>;

  explicit Expr(Evaluation how) : evaluate(std::move(how)) {}

  template <typename Number, typename = tilerun::IfNumber<Number>>
  Expr(Number number)
      : evaluate([number](const Scope &scope) { return scope.ops.constant(scope.beside, number); }), isConstant(true),
        ownType(typeOf<Number>()) {}

  // With no other operand to give a constant its type.
  poplar::Tensor alone(tilerun::Ops &ops, const std::vector<poplar::Tensor> &tensors) const {
    return evaluate({ops, tensors, ownType});
  }

protected:
  Evaluation evaluate;
  // Whether its numbers are all constants. They then take the type of the operand beside it, or else `ownType`.
  bool isConstant = false;
  poplar::Type ownType;

  using Combination = std::function<poplar::Tensor(const Scope &, const std::vector<poplar::Tensor> &)>;

  // A node whose operands have one type. So has its result, unless it `givesBool`.
  Expr(const std::vector<Expr> &operands, const Combination &combine, bool givesBool = false) {
    poplar::Type widest = operands[0].ownType;
    isConstant = !givesBool;
    for (const Expr &operand : operands) {
      isConstant = isConstant && operand.isConstant;
      widest = operand.ownType.isFloatingPoint() ? operand.ownType : widest;
    }
    ownType = widest;
    evaluate = [=](const Scope &scope) {
      return combine(scope, evaluateAll(operands, {scope.ops, scope.tensors, givesBool ? widest : scope.beside}));
    };
  }

  Expr(const std::vector<Expr> &operands, const std::string &op, const std::string &options, bool givesBool = false)
      : Expr(operands, applying(op, options, givesBool), givesBool) {}

private:
  template <typename Number> static poplar::Type typeOf() {
    if (std::is_floating_point<Number>::value) {
      return poplar::FLOAT;
    }
    if (sizeof(Number) > sizeof(int)) {
      return poplar::LONGLONG;
    }
    return std::is_same<Number, bool>::value ? poplar::BOOL
           : std::is_signed<Number>::value   ? poplar::INT
                                             : poplar::UNSIGNED_INT;
  }

  // The operands that are not constants come first, since they give the others their type.
  static std::vector<poplar::Tensor> evaluateAll(const std::vector<Expr> &operands, Scope scope) {
    std::vector<poplar::Tensor> results(operands.size());
    for (const bool constants : {false, true}) {
      for (std::size_t place = 0; place < operands.size(); ++place) {
        if (operands[place].isConstant == constants) {
          results[place] = operands[place].evaluate(scope);
          scope.beside = results[place].elementType();
        }
      }
    }
    return results;
  }

  static Combination applying(const std::string &op, const std::string &options, bool givesBool) {
    return [=](const Scope &scope, const std::vector<poplar::Tensor> &inputs) {
      return scope.ops.apply("popops." + op, inputs, options, givesBool ? poplar::BOOL : inputs[0].elementType());
    };
  }
};

struct Const : Expr {
  template <typename Number> Const(Number number) : Expr(number) {}
};

// They are counted from 1.
struct PlaceHolder : Expr {
  explicit PlaceHolder(unsigned number)
      : Expr([number](const Scope &scope) {
          tilerun::require(number >= 1 && number <= scope.tensors.size(), "a formula has a placeholder with no tensor");
          return scope.tensors[number - 1];
        }) {}
};

// NOLINTBEGIN(cert-err58-cpp): formulas are written with these.
const PlaceHolder _1(1), _2(2), _3(3), _4(4), _5(5), _6(6), _7(7), _8(8);
// NOLINTEND(cert-err58-cpp)

#define TILERUN_UNARY(function, Node, op, options)                                                                     \
  struct Node : Expr {                                                                                                 \
    explicit Node(const Expr &a) : Expr({a}, op, options) {}                                                           \
  };
#define TILERUN_NODE_OF_TWO(Node, op, options, givesBool)                                                              \
  struct Node : Expr {                                                                                                 \
    Node(const Expr &a, const Expr &b) : Expr({a, b}, op, options, givesBool) {}                                       \
  };
#define TILERUN_BINARY(function, Node, op, options) TILERUN_NODE_OF_TWO(Node, op, options, false)
#define TILERUN_COMPARISON(function, Node, op, options) TILERUN_NODE_OF_TWO(Node, op, options, true)
TILERUN_UNARY_OPS(TILERUN_UNARY)
TILERUN_BINARY_OPS(TILERUN_BINARY)
TILERUN_COMPARISONS(TILERUN_COMPARISON)
#undef TILERUN_COMPARISON
#undef TILERUN_BINARY
#undef TILERUN_NODE_OF_TWO
#undef TILERUN_UNARY

struct IsNaN : Expr {
  explicit IsNaN(const Expr &a) : Expr({a}, std::string("is_nan"), "", true) {}
};

struct Square : Expr {
  explicit Square(const Expr &a)
      : Expr({a}, [](const Scope &scope, const std::vector<poplar::Tensor> &x) {
          return scope.ops.apply("popops.mul", {x[0], x[0]}, tilerun::WRAP);
        }) {}
};

struct Rsqrt : Expr {
  explicit Rsqrt(const Expr &a) : Expr(Inv(Sqrt(a))) {}
};

struct NotEqual : Expr {
  NotEqual(const Expr &a, const Expr &b) : Expr(Not(Equal(a, b))) {}
};

struct Clamp : Expr {
  Clamp(const Expr &a, const Expr &least, const Expr &most) : Expr(Min(Max(a, least), most)) {}
};

struct Select : Expr {
  Select(const Expr &ifSet, const Expr &ifClear, const Expr &flag)
      : Expr({ifSet, ifClear}, [flag](const Scope &scope, const std::vector<poplar::Tensor> &sides) {
          const poplar::Tensor flags = flag.alone(scope.ops, scope.tensors);
          return scope.ops.apply("popops.select", {flags, sides[0], sides[1]}, "", sides[0].elementType());
        }) {}
};

struct Cast : Expr {
  Cast(const Expr &a, const poplar::Type &type)
      : Expr([=](const Scope &scope) { return scope.ops.cast(a.alone(scope.ops, scope.tensors), type); }) {}
};

#define TILERUN_OPERATOR(symbol, Node)                                                                                 \
  inline Node operator symbol(const Expr &a, const Expr &b) { return {a, b}; }
TILERUN_OPERATOR(+, Add)
TILERUN_OPERATOR(-, Sub)
TILERUN_OPERATOR(*, Mul)
TILERUN_OPERATOR(/, Divide)
TILERUN_OPERATOR(%, Rem)
TILERUN_OPERATOR(==, Equal)
TILERUN_OPERATOR(!=, NotEqual)
TILERUN_OPERATOR(>, Gt)
TILERUN_OPERATOR(>=, Gte)
TILERUN_OPERATOR(<, Lt)
TILERUN_OPERATOR(<=, Lte)
TILERUN_OPERATOR(&&, And)
TILERUN_OPERATOR(||, Or)
#undef TILERUN_OPERATOR

inline Expr operator-(const Expr &a) { return Neg(a); }
inline Expr operator!(const Expr &a) { return Not(a); }

} // namespace expr
} // namespace popops
