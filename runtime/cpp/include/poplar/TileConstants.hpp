// Facts of a Mk2's tile.
#pragma once

#define CTXT_WORKERS 6
#define TMEM_REGION0_BASE_ADDR 0x4c000
// The bits of each stride that a load or a store can pack.
#define NUM_STRIDE_BITS 10

// The registers that tell a worker its number, and the size of its loops' counter.
#define CSR_W_WSR__INDEX 1
#define CSR_W_WSR__CTXTID_M1__MASK 0x7
#define CSR_W_REPEAT_COUNT__VALUE__MASK 0xffff

// Other registers can be named, so that a file compiles, but a vertex that uses one is refused.
#define CSR_UPPER_MASK 0xff
#define CSR_W_FP_CLR__ZAACC__MASK 0x1
#define CSR_W_FP_CLR__ZAACC__SHIFT 3
enum {
  CSR_W_FP_CTL__INDEX = 0x110,
  CSR_W_FP_CLR__INDEX,
  CSR_W_FP_SCL__INDEX,
  CSR_W_FP_NFMT__INDEX,
  CSR_S_CCCSLOAD__INDEX,
  CSR_S_FP_ICTL__INDEX,
  CSR_S_FP_ISCL__INDEX,
  CSR_S_FP_INFMT__INDEX,
};
#define CSR_S_FP_ICTL__ESR__MASK 0x1
#define CSR_S_FP_ICTL__ESR__SHIFT 19
