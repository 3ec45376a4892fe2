"""The default method's views: Gaussian processes, trees and small networks."""
