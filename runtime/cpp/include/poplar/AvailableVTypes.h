// The compact layouts that a Mk2 has.
#pragma once

#define VECTOR_AVAIL_SHORT_SPAN 1
#define VECTOR_AVAIL_SCALED_PTR128 1
#define VECTORLIST_AVAIL_DELTANELEMENTS 1
