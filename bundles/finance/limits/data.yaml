# This file is data.limits, after the folder that holds it.
largest_payment: 250000
