// What the cost models know of one generation of GPUs. The defaults are Hopper's, fitted to an H100's timings of many
// candidates, so each is near what its name says rather than exactly that. Times are in microseconds (us).
#pragma once

namespace fusechain::plan {

struct Timings {
  double cycles_per_us = 1750;
  double tensor_cycles_per_us = 1650;  ///< under sustained load, below the clock that the stages see
  double launch_us = 2.5, overlapped_launch_us = 1.6;
  double memory_bytes_per_us = 22.9e3;  ///< for each SM that the card has
  double l2_bytes_per_us = 55e3;        ///< to one SM, in a product

  struct {                   // that one thread issues
    double per_cycle = 3.5;  ///< of warps, on an SM
    double tile = 11, step = 4.1, skew_mask = 2.9, plain_value = 0.26;
    double access = 5.7, constant_access = 2.5, address_division = 6;
    double add_to_state = 6, add_partial = 12;
    double merge_number = 2, merge_state = 14, leave_warp = 30, merge_weight = 0.87;
  } instructions;

  struct {
    double block_us = 0.12, us_per_warp_state = 0.02;
    double cluster_us = 0.63, us_per_cluster_block = 0.24, us_per_cluster_state = 0.03;
    double grid_us = 1.1, us_per_grid_block = 0.019, relay_us = 1.7, us_per_eight_polls = 0.6;
  } merge;

  struct {
    double line_cycles = 2.5, load_sector_cycles = 0.56, store_sector_cycles = 0.65;
    /// What the ends of a segment cost memory, in bytes. Two blocks that share a sector both fetch it, and a store of
    /// part of one has to wait for the rest.
    double end_bytes = 4.6, short_end_bytes = 21, misaligned_load_bytes = 7.6, misaligned_store_bytes = 130;
    double scalar_store_bytes = 64, skewed_store_bytes = 12, vector_store_bytes = 1.8;  ///< misaligned, per warp
    double scatter_bytes = 3.2, most_scatter_share = 0.034, store_scatter_weight = 1.5;
    double load_weight = 0.85, store_weight = 1.15;
  } access;

  struct {
    double sm_bytes_per_us = 86e3;
    double trip_us = 0.3, first_trips = 0.3;  ///< of a round trip, beyond what other blocks hide
    double split_launch_us = 5.4, merging_launches = 1.2, applying_launches = 2;
    double idle_sm_share = 0.2;      ///< at worst: clusters cannot straddle the groups that SMs come in
    double waiting_l2_share = 0.15;  ///< that keeps data from one stage to the next
    double l2_hit_bytes = 0.16, l2_miss_bytes = 0.9;  ///< of memory, that a byte read again counts for
    double issue_weight = 0.8, hiding_warps = 6, hiding_warps_sliding = 3, issue_in_life = 0.72, issue_in_stall = 0.2;
    double share_per_unrolled_step = 2e-3, share_with_parameters = 6e-3;
    double prefetched_share = 0.4375;  ///< of its next tile, that a waiting block of the grid does best to fetch
    double l1_per_shared_byte = 1.1, parameter_pressure = 6.5, parameter_trips = 2.5, team_overlap = 0.15;
  } stream;

  struct {
    double cluster_us = 2;          ///< of its barriers at either end
    double clustered_share = 0.91;  ///< of the SMs, which clusters that span more than two can fill
    double lone_chunk_us = 0.03;    ///< where the stages have one warp on each scheduler, and no other hides it
    double exchange_us = 2;         ///< of zeroing its mailboxes, and of a launch that cannot overlap that
    double ring_latency_us = 1.1;
    double straggling_share = 0.007, pipelined_exchange_factor = 1.08, taking_turns_factor = 1.13;
    double operand_l2_share = 0.4, merging_launches = 1.9, applying_launches = 4.7;
    /// Over a result that a later launch normalises. That of a matrix product measures slower than its few bytes.
    double image_passes = 2, matrix_passes = 3;
    /// Tiles come in short pieces of many rows, and the portable loop has few of them in flight.
    double memory_share = 0.9, portable_memory_share = 0.8;
  } product;

  /// What the parts of a staged tile's epilogue count for, and how long it waits for memory.
  struct EpilogueWeights {
    double staging, issue, transfer, merge, waiting_us;
  };
  struct {
    double values_per_tensor_cycle = 88, values_per_fma_cycle = 12.5, split_factor = 5;  ///< over 32 bytes of K
    double cycles_per_fragment_row = 0.036, copies_per_cycle = 8.7;
    double step_cycles = 295, two_byte_step_cycles = 400;  ///< of latency, which a second block hides
    double convolution_factor = 1.25;
    double window_factor = 2.3;  ///< of a copy that works out the address of a tap
    EpilogueWeights epilogue = {1, 2, 1, 1, 1.7};
  } portable;

  struct {
    double rows_per_us = 890;     ///< that TMA fetches for one SM
    double split_step_us = 0.42;  ///< of splitting A, however narrow the tile
    double prologue_term_cycles = 3, prologue_instruction_cycles = 1;
    double prologue_factor = 1.14;  ///< of the whole launch, whose estimate is otherwise 10 to 20% low
    double split_factor = 1.06, short_ring_factor = 1.035, cluster_factor = 1.02;
    double doubling_us = 0.6, doubling_us_per_column = 0.022, missed_share = 0.25;  ///< where a cluster divides K
    double lone_detour_us = 0.2;    ///< of transposing or queueing a block's only tile
    double sm_bytes_per_us = 85e3;  ///< that one SM's ring can take
    double missing_row = 3, straddling_row = 1.5, unfolded_row = 1.75, box_overhead = 6;  ///< in plain rows
    double cycles_per_row = 1.6, cycles_per_column = 3;                                   ///< of shared memory
    /// The card's power limits a large product, so all that it moves adds to its time.
    double multiply_share = 0.766, fetch_share = 0.255, excess_fetch_share = 0.675, memory_share = 0.09;
    double step_us = 0.009;
    EpilogueWeights epilogue = {1.4, 1.5, 2.35, 0.8, 0.33};
  } hopper;

  /// What the stages' costs count for. Beside a product they share the schedulers, but their stores have time to drain.
  struct StageWeights {
    double issue, transfer, exchange;
  };
  struct {
    double tile_factor = 0.957;
    double batch_cycles = 137;  ///< from one batch of a warpgroup's instructions to the next
    double drain_cycles = 110;  ///< at the end of each phase
    double refill_us = 0.19, restart_us = 0.5, stages_start_us = 0.2;
    double round_us = 0.61, split_round_us = 0.95, load_cycles = 1.35;  ///< of the gatherers
    StageWeights beside_product = {1.07, 0, 0.9}, after_product = {0.48, 0.48, 0.67};
    double staging_weight = 2.75, local_merge_weight = 1.6, lines_weight = 0.6;
    double unjoined_share = 0.3, odd_unjoined_share = 0.7, odd_queued_unjoined_share = 0.5;
  } patch;

  struct {
    double drain_cycles = 210, refill_us = 0.47;
    double gather_factor = 1.28, lines_factor = 0.57;
    StageWeights weights = {1.4, 0.2, 1.15};
    double local_merge_weight = 4.6, load_weight = 1.9;  ///< nothing hides the latency of either
    /// What the stages, the gatherers and each instruction take of the schedulers.
    double busy_issue = 0.75, busy_gather = 1.8, instruction_cycles = 18;
    double crowded_factor = 1.4;  ///< where long functions and a large store both want the registers
    double unjoined_share = 0.48;
  } planar;

  /// In cycles of one scheduler, which has one warp of each warpgroup. A thread has half a score for each key.
  struct {
    double cycles_per_us = 2350;  ///< above the clock, since products and softmax overlap
    double wgmma_terms_per_cycle = 512, mma_terms_per_cycle = 208, fma_terms_per_cycle = 12;  ///< of 16 bits, or FMAs
    double tf32_factor = 2.2, split_factor = 5.6, split_factor_per_key = 0.012;
    double score_cycles = 7, instruction_cycles = 1.4, tile_cycles = 86, item_cycles = 540, copy_cycles = 1.1;
    double hidden_share = 0.9;  ///< of the shorter of products and softmax, in a pipelined warpgroup's latency
    double tile_latency = 260, portable_tile_latency = 1300, load_latency = 700;
    double item_latency = 1900, portable_item_latency = 460;
    double latency_norm = 1.35, memory_norm = 7;  ///< the p of the p-norm that joins each with the work
    double uneven_items = 0.2, memory_factor = 1.15;
    double line_us = 1.9e-3, straddling_row_us = 3.4e-3;  ///< of TMA; the latter for rows that start within a sector
    double item_keys = 128, merge_keys = 384;  ///< what an item and a further launch cost, as a number of keys
  } attention;
};

}  // namespace fusechain::plan
