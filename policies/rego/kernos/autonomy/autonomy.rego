# METADATA
# title: Autonomy levels
# description: How far a remit may act alone, from least to most.
package kernos.autonomy

rank := {"observe": 0, "propose": 1, "supervised": 2, "autonomous": 3}
